# shellcheck shell=bash
# Asking a registry which digest a tag stands for, with the credentials of the tool that will import it.

declare -g sb_tool sb_architecture sb_registry sb_repository sb_tag # set by sb_select_image in cache.sh

sb_manifest_types=application/vnd.oci.image.index.v1+json,application/vnd.oci.image.manifest.v1+json
sb_manifest_types+=,application/vnd.docker.distribution.manifest.list.v2+json
sb_manifest_types+=,application/vnd.docker.distribution.manifest.v2+json

sb_registry_host() {
  if [[ $sb_registry == docker.io ]]; then echo registry-1.docker.io; else echo "$sb_registry"; fi
}

# As for Docker, a registry on this very machine needs no TLS.
sb_registry_is_plain() {
  [[ $sb_registry =~ ^(localhost|127\.[0-9.]+)(:[0-9]+)?$ || $APPTAINER_NOHTTPS ]]
}

sb_login_files=("${APPTAINER_CONFIGDIR:-$HOME/.apptainer}/docker-config.json" "$HOME/.singularity/docker-config.json"
  "$HOME/.docker/config.json")
[[ $APPTAINER_AUTH_FILE ]] && sb_login_files=("$APPTAINER_AUTH_FILE")

# Prints a value of the JSON on standard input, and fails if it is missing or empty. Every site with
# enroot has jq. A site with Apptainer may have only python3.
sb_json_value() { # KEY...
  if hash jq; then
    jq -r --arg keys "$*" 'getpath($keys | split(" ")) | select(length > 0)' | grep .
  else
    python3 -I -c 'import functools, json, sys
print(functools.reduce(dict.get, sys.argv[1:], json.load(sys.stdin)) or sys.exit(1))' "$@"
  fi
} 2>/dev/null

sb_login_field() { # FIELD; of this registry's entry in the first login file that has it
  local file key=$sb_registry
  [[ $key == docker.io ]] && key=index.docker.io/v1/
  for file in "${sb_login_files[@]}"; do
    [[ -r $file ]] || continue
    sb_json_value auths "$key" "$1" <"$file" || sb_json_value auths "https://$key" "$1" <"$file" && return
  done
  return 1
}

# Prints what `apptainer registry login` or `docker login` has stored, in base64.
sb_stored_login() {
  [[ $sb_tool == apptainer ]] || return 0
  if [[ $APPTAINER_DOCKER_USERNAME ]]; then
    printf %s:%s "$APPTAINER_DOCKER_USERNAME" "$APPTAINER_DOCKER_PASSWORD" | base64 | tr -d '\n'
    return
  fi
  sb_login_field auth
}

# Succeeds if curl had every credential that Apptainer has. If not, Apptainer may succeed where curl was refused.
sb_knows_every_login() {
  local file
  for file in "${sb_login_files[@]}"; do
    [[ -r $file ]] && { sb_json_value credsStore <"$file" || sb_json_value credHelpers <"$file"; } && return 1
  done
  [[ $sb_tool == apptainer && ! $DOCKER_USERNAME$SINGULARITY_DOCKER_USERNAME$SINGULARITY_AUTH_FILE ]] &&
    { hash jq || hash python3; } && ! sb_login_field identitytoken && ! sb_login_field registrytoken
} >/dev/null 2>&1

# The authorization goes in on standard input, so that it is in no command line.
sb_curl() { # AUTHORIZATION ARGUMENT...
  printf '%s\n' "${1:+header = \"Authorization: $1\"}" |
    curl --silent --location --connect-timeout 5 --max-time 30 --config - "${@:2}" | tr -d '\r'
}

sb_authorization_for() { # HEADERS_OF_A_REFUSAL
  local login reply field token query=(--data-urlencode "scope=repository:$sb_repository:pull")
  login=$(sb_stored_login)
  if [[ $1 =~ [Bb]earer\ .*realm=\"(https?://[^\"]+) ]]; then
    query+=(--url "${BASH_REMATCH[1]}")
    [[ $1 =~ service=\"([^\"]+) ]] && query+=(--data-urlencode "service=${BASH_REMATCH[1]}")
    reply=$(sb_curl "${login:+Basic $login}" --get "${query[@]}")
    for field in token access_token; do
      token=$(printf %s "$reply" | sb_json_value $field) && echo "Bearer $token" && return
    done
  else
    echo "${login:+Basic $login}"
  fi
}

sb_ask_registry() { # prints the headers of its answer
  local headers address request=(--head --header "Accept: $sb_manifest_types")
  address=$(sb_registry_host)/v2/$sb_repository/manifests/$sb_tag
  headers=$(sb_curl '' "${request[@]}" "https://$address") address=https://$address
  if [[ ! $headers ]] && sb_registry_is_plain; then
    address=http${address#https}
    headers=$(sb_curl '' "${request[@]}" "$address")
  fi
  [[ $headers =~ HTTP/[0-9.]+\ 401 ]] && headers=$(sb_curl "$(sb_authorization_for "$headers")" "${request[@]}" "$address")
  printf '%s\n' "$headers"
}

# Sets sb_digest to the tag's digest. If the registry refuses, so that an import would fail too, sets sb_denial.
# shellcheck disable=SC2034  # cache.sh reads both
sb_resolve_tag() {
  local said absent="$sb_registry has no such image; check its name and tag"
  sb_denial=
  if [[ $sb_tool == enroot && $(enroot help 2>&1) == *' digest '* ]] 2>/dev/null; then
    said=$(ENROOT_CONNECT_TIMEOUT=5 enroot digest --arch "$sb_architecture" "$(sb_enroot_uri "$sb_tag")" 2>&1)
    [[ $said =~ (^|$'\n')(sha256:[0-9a-f]{64})$ ]] && sb_digest=${BASH_REMATCH[2]} && return
    [[ $said =~ code:\ (HTTP/[0-9.]+\ )?40[13] ]] &&
      sb_denial="$sb_registry has no such image, or it needs a login; check the name, and enroot's .credentials file"
    # Some registries answer enroot with 404 for an image that they do have, so check again with curl.
    [[ $said =~ code:\ (HTTP/[0-9.]+\ )?404 ]] || return 1
    sb_denial=$absent
  fi
  said=$(sb_ask_registry 2>/dev/null)
  [[ ${said,,} =~ docker-content-digest:\ *(sha256:[0-9a-f]{64}) ]] && sb_digest=${BASH_REMATCH[1]} sb_denial='' && return
  [[ $said =~ HTTP/[0-9.]+\ 404 ]] && sb_denial=$absent
  [[ $said =~ HTTP/[0-9.]+\ 40[13] ]] && sb_knows_every_login &&
    sb_denial="$sb_registry has no such image, or it needs a login; check the name, or run: apptainer registry login"
  return 1
}

# With `#`, and a digest in the place of the tag, because every version of enroot understands that.
sb_enroot_uri() { # TAG_OR_DIGEST
  echo "docker://$(sb_registry_host)#$sb_repository:$1"
}
