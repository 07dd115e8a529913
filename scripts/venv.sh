# Sourced by the other scripts. `prepare EXTRAS` makes .venv if there is none, and installs vireg into it whenever
# pyproject.toml is newer than the last install of those extras.
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv

prepare() {
    if [ ! -x "$venv/bin/python" ]; then
        python=${PYTHON:-python3}
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "vireg needs Python 3.11 or later. Name one like this: PYTHON=python3.12 $0" >&2
            exit 1
        }
        "$python" -m venv "$venv"
    fi
    stamp=$venv/installed-${1:-base}
    if [ ! "$stamp" -nt "$root/pyproject.toml" ]; then
        echo "Installing vireg and its libraries into $venv" >&2
        "$venv/bin/python" -m pip install --quiet --editable "$root${1:+[$1]}" >&2
        touch "$stamp"
    fi
}
