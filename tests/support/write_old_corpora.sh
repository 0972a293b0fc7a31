#!/usr/bin/env bash
# Writes the corpus with earlier releases of vortex-data, each into FOLDER/VERSION, for `--corpus`.
# Usage: write_old_corpora.sh FOLDER        (needs uv)
set -euo pipefail
here=$(dirname "$0")
folder=$1
mkdir -p "$folder"

run_with() {
  local packages=(--with numpy --with typing-extensions --with "vortex-data==$1")
  [ "$1" != 0.56.0 ] || packages+=(--with 'substrait<0.25')
  shift
  uv run --quiet --isolated --no-project --python 3.11 "${packages[@]}" python "$@"
}

for version in 0.36.1 0.56.0 0.73.0 0.95.0; do
  # These releases refuse some of the tables by panicking, noisily.
  run_with "$version" "$here/corpus.py" "$folder/$version" >"$folder/$version.log" 2>&1 ||
    { tail "$folder/$version.log" >&2; exit 1; }
done
run_with 0.36.1 "$here/rewrite_expected.py" "$folder/0.36.1/structs-default.vortex"
