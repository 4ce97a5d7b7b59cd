"""Commands for writing pipelines: `schema` and `init`."""

from pathlib import Path

import click

from launcher.errors import InputError

_PIPELINE = """\
# Try it: launcher run pipeline.yaml
job_name: hello
pipeline:
  global_vars:
    who: world  # override it with pipeline.global_vars.who=you
  defaults:
    slurm_config:
      time: 10m
      # container: python:3.12  # without an image, tasks run on the host
  tasks:
    greet:
      inline: echo "Hello, $SANDBOX_VAR_who" | tee "$SANDBOX_OUTPUT/greeting.txt"
    count:  # starts once the task before it has succeeded
      inline: |
        words=$(wc -w < "$SANDBOX_SCRATCH/greet/greeting.txt")
        echo "{\\"words\\": $words}" > "$SANDBOX_OUTPUT/metrics.json"
      gates:
        - {metric: words, min: 2}
"""

_PROFILES = """\
# Fill in your site, then: launcher check pipeline.yaml --cluster my-cluster
default: local
clusters:
  my-cluster:
    backend: slurm
    # host: login.example.org  # leave it out on the login node itself
    job_dir: ~/launcher-runs  # on a file system that the nodes share
    slurm_config:
      # account: my-team
      # partition: batch
"""


@click.command()
@click.option("--profiles", is_flag=True, help="Print the schema of clusters.yaml instead.")
def schema(profiles: bool) -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    import json

    from launcher.config.schema import pipeline_schema, profiles_schema

    click.echo(json.dumps(profiles_schema() if profiles else pipeline_schema(), indent=2))


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a starter pipeline.yaml and clusters.yaml.

    They go in FOLDER, by default the current one. Existing files are kept.
    """
    written = False
    for name, text in (("pipeline.yaml", _PIPELINE), ("clusters.yaml", _PROFILES)):
        path = folder / name
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            click.echo(f"Kept {path}, which already exists")
        except OSError as error:
            raise InputError(f"cannot write {path} ({error.strerror}); choose another folder") from None
        else:
            click.echo(f"Wrote {path}")
            written = True
    if not written:
        raise InputError("both files already exist; name another folder, as in `launcher init demo`")
    click.echo("Next: launcher run pipeline.yaml" + ("" if folder == Path() else f", in {folder}"))
