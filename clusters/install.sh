#!/usr/bin/env bash
# Installs Python and dash_ray's dependencies on a cloud node. Running it again is cheap.
set -euo pipefail

# One release of uv names one Python 3.11, and Ray wants the same on every node.
uv_version=0.14.0
uv=~/.local/uv-$uv_version/uv
venv=~/dash-ray-venv

if [ ! -x "$uv" ]; then
  curl --fail --location --silent --show-error --retry 5 "https://astral.sh/uv/$uv_version/install.sh" |
    UV_UNMANAGED_INSTALL=$(dirname "$uv") sh
fi
[ -x "$venv/bin/python" ] || "$uv" venv --managed-python --python 3.11 "$venv"
"$uv" pip install --python "$venv" --compile-bytecode -r "$(dirname "$0")/requirements.txt"

# Ray's launcher reads ~/.bashrc before each command.
line="export PATH=$venv/bin:\$PATH"
grep -qxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
