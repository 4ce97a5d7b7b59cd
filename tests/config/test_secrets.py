"""Which values are secrets, and that nothing that is read from a file or an override shows one."""

import json
import textwrap

import pytest

from launcher.api.submit.planning import preview
from launcher.config.amend import amend
from launcher.config.fields.dump import to_yaml
from launcher.config.resolve import resolve_file
from launcher.errors import InputError
from launcher.model.secrets import is_credential, is_secret

VALUE = "zq81hunter2zq"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("T", VALUE)
    monkeypatch.setenv("API_TOKEN", VALUE)

    def read(task, *overrides, more=""):
        (tmp_path / "p.yaml").write_text(
            f"pipeline:\n  {more}\n  tasks:\n{textwrap.indent(f't: {task}', '    ')}"
        )
        return resolve_file("p.yaml", overrides, cluster="local")

    return read


def test_names():
    yes = """HF_TOKEN api_key WANDB_API_KEY client_secret clientSecret --hf-token PGPASSWORD TOKEN MY_TOKEN
        AWS_SECRET_ACCESS_KEY HF_TOKEN_FOR_GPQA OPENAI_KEY API_KEY_2 SLACK_WEBHOOK_URL Authorization DB_PASS"""
    no = """max_tokens TOKENIZER api_key_name api_key_env HF_TOKEN_PATH eos_token pad_token_id use_auth_token key
        token_budget time_to_first_token SORT_KEY PWD SSH_AUTH_SOCK secret_name_ref GOOGLE_APPLICATION_CREDENTIALS
        num_pass --initializer_token TOKENIZERS_PARALLELISM"""
    assert [name for name in (yes + " " + no).split() if is_credential(name)] == yes.split()
    assert is_secret("ACME_KEY", "9f8e7d6c5b4a39281706f5e4") and not is_secret("IMAGE_KEY", "wrist_camera")
    assert is_secret("logger.wandb.key", "dummy0123") and not is_secret("data.key", "column0123")
    assert is_secret("--use_auth_token", "hf_dummyDUMMYdummyDUMMY") and not is_secret(
        "use_auth_token", "True"
    )
    assert not any(is_secret("api_key", each) for each in ("", "EMPTY", "true", "JUDGE_API_KEY", "$KEY"))


@pytest.mark.parametrize(
    ("task", "override", "more"),
    [
        ("{inline: x, environment: {WANDB_API_KEY: '${oc.env:T}'}}", "", ""),
        ("{inline: x, environment: {HEADER: 'lit:Bearer ${oc.env:API_TOKEN}'}}", "", ""),
        ("{inline: x, environment: {A: '${oc.env:UNSET,${oc.env:API_TOKEN}}'}}", "", ""),
        ("{inline: x, environment: {A: '${oc.env:UNSET_TOKEN,VALUE}'}}", "", ""),
        ("{inline: x, environment: [{HF_TOKEN: VALUE}]}", "", ""),
        ("{inline: x, environment: {PIP_INDEX_URL: 'https://me:VALUE@example.org/simple'}}", "", ""),
        ("{inline: x, environment: {PIP_INDEX_URL: 'https://me:${oc.env:T}@example.org/simple'}}", "", ""),
        ("{inline: x}", "t.environment.HF_TOKEN=VALUE", ""),
        ("{inline: x}", "t.environment={HF_TOKEN: VALUE}", ""),
        ("{inline: 'x <<global_vars.api_key>>'}", "api_key=VALUE", ""),
        ("{inline: x}", "", "global_vars: {api_key: VALUE}"),
        ("{inline: x, environment: {HF_AUTH: VALUE}}", "", ""),
        ("{script: x.py, args: ['https://localhost/d?sv=1&sig=VALUE']}", "", ""),
        ("{script: x.py, args: ['wandb={mode:online,api_key:VALUE}']}", "", ""),
        (
            "{inline: x, environment: {HF_TOKEN: <<global_vars.a>>}}",
            "",
            "global_vars: {a: <<global_vars.b>>, b: VALUE}",
        ),
        ("{inline: 'export HF_TOKEN=VALUE; x'}", "", ""),
        ("{script: x.py, args: [--api-key, VALUE, --n 1]}", "", ""),
        ("{script: x.py, args: ['--api-key ${oc.env:T} --n 1']}", "", ""),
        ("""{script: x.py, args: ['{"model": "m", "api_key": "VALUE"}']}""", "", ""),
        ("{inline: x, environment: {REPO: 'https://VALUEVALUE@example.org/a.git'}}", "", ""),
        ("{inline: 'hf auth login hf_VALUEVALUE'}", "", ""),
        ("{inline: 'curl -s -u me:VALUE localhost'}", "", ""),
        ("{inline: x, services: {s: {inline: y --api-key VALUE}}}", "", ""),
    ],
)
def test_nothing_that_is_shown_or_stored_has_the_value(read, task, override, more):
    task, override, more = (each.replace("VALUE", VALUE) for each in (task, override, more))
    resolution = read(task, *filter(None, [override]), more=more)
    shown = json.dumps(
        [preview(resolution).describe(), to_yaml(resolution.pipeline), repr(resolution.origins)]
    )
    assert "<<secret." in shown and VALUE not in shown
    assert amend(resolution.pipeline, []) == resolution.pipeline


@pytest.mark.parametrize(
    "word",
    ["model=m,api_key=WORD", "--use_auth_token=WORD", "user=me password=WORD!", '{"password":"WORD"}'],
)
def test_in_an_argument_a_credential_need_not_look_random(read, word):
    task = {"script": "x.py", "args": [[word.replace("WORD", "correcthorse")]], "inline": None}
    assert "correcthorse" not in to_yaml(read(json.dumps(task)).pipeline)


@pytest.mark.parametrize("word", ["host=db password=s3cr3t", "https://localhost/x?token=s3cr3t"])
def test_nor_need_it_be_long(read, word):
    assert "s3cr3t" not in to_yaml(read(json.dumps({"script": "x.py", "args": [[word]]})).pipeline)


def test_other_values_stay_as_they_are(read):
    inline = "hf_hub_download sk-learn git://git@host docker run -u 1000:1000 "
    inline += "f(token=args.token, max_tokens=5) --eos-token END http://host:8080/a@b ${oc.env:T}"
    pipeline = read(json.dumps({"inline": inline, "environment": {"TOKENIZER": "gpt2"}})).pipeline
    assert pipeline.tasks[0].inline == inline.replace("${oc.env:T}", VALUE)
    assert pipeline.tasks[0].environment["TOKENIZER"].text == "gpt2"


@pytest.mark.parametrize(
    ("task", "advice"),
    [
        ("{inline: x, sweep: {api_key: [VALUE, other]}}", "sweep cannot keep it secret"),
        (
            "{inline: x, slurm_config: {container: 'a:${oc.env:API_TOKEN}'}}",
            "container cannot keep it secret",
        ),
        ("{inline: x, reqs: 'git+https://${oc.env:API_TOKEN}@example.org/a'}", "PIP_EXTRA_INDEX_URL"),
        ("{inline: x, environment: {HF_TOKEN: VALUE}, retrys: 1}", "did you mean"),
        ("{inline: x, environment: {HF_TOKEN: VALUE}", "p.yaml"),
    ],
)
def test_a_refusal_does_not_show_the_value(read, task, advice):
    with pytest.raises(InputError, match=advice) as raised:
        read(task.replace("VALUE", VALUE))
    assert VALUE not in str(raised.value)
