"""The files in which well-known tools keep credentials. They are shipped only if the pipeline names them."""

import os
import re
from collections.abc import Iterable

_FOLDERS = r"\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.oci|\.ngc|\.config/(?:gcloud|gh|rclone)"
_FILES = (
    r"\.env(?:\.(?!(?:example|sample|template|dist|defaults)$)[^/]+)?|\.envrc|[._]netrc|\.git-credentials"
    r"|\.pypirc|\.npmrc|\.pgpass|\.my\.cnf|\.s3cfg|\.boto|\.vault-token|\.databrickscfg|\.credentials"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|\.docker/config\.json|containers/auth\.json|kaggle\.json"
    r"|\.?huggingface/(?:token|stored_tokens)|application_default_credentials\.json|\.streamlit/secrets\.toml"
    r"|\.(?:apptainer|singularity)/(?:docker-config\.json|remote\.yaml)"
)
_PATTERN = rf"(?:^|/)(?:(?:{_FOLDERS})(?:/|$)|(?:{_FILES})$)"


def is_credential_file(path: str) -> bool:
    return re.search(_PATTERN, path) is not None


def credentials_among(files: dict[str, str], root: str) -> list[str]:
    """The names of those files that hold credentials, or are links to such a file."""
    search = re.compile(_PATTERN).search
    return [
        name
        for name, source in files.items()
        if search(name) or (os.path.islink(source) and _leads_to_credentials(source, root))
    ]


def _leads_to_credentials(link: str, root: str) -> bool:
    target = os.path.relpath(os.path.realpath(link), root)
    return os.path.isfile(link) and (is_credential_file(target) or target.endswith("netrc"))


def naming_patterns(patterns: Iterable[str], name: str) -> list[str]:
    """The patterns that ask for a credential as such. `*` and `conf/` only happen to match one."""
    return [
        each
        for each in patterns
        if each.startswith("!")
        or each.strip("/") == name
        or is_credential_file(each.replace("*", ""))
        or is_credential_file(each.replace("*", "x"))
    ]
