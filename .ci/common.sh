# What the scripts of .ci/slow share. Set LPDIP_CI_KEEP to a folder to keep their installs and
# compiled kernels from one run to the next.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ -n ${LPDIP_CI_KEEP:-} ]]; then
    scratch=$LPDIP_CI_KEEP/$(basename "$0")
    mkdir -p "$scratch"
else
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
fi

# debian PACKAGE...: install those that are missing.
debian() {
    if ! dpkg --status "$@" >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
    fi
}

# foreign_python CONDA_PLATFORM UV_PLATFORM SITE_PACKAGES [CONDA_PACKAGE...] -- [UV_ARGUMENT...]:
# another system's Python 3.11 in $scratch/python, with lpdip's dependencies and pytest.
# Later Pythons call CopyFile2 and WMI, which Wine 8 lacks.
foreign_python() {
    local conda=$1 wheels=$2 site=$3 packages=()
    shift 3
    while [[ $1 != -- ]]; do packages+=("$1") && shift; done
    shift
    if [[ ! -d $scratch/python ]]; then
        micromamba create --quiet --yes --prefix "$scratch/python" --channel conda-forge \
            --platform "$conda" python=3.11 "${packages[@]}"
        python3 -m venv "$scratch/host"
        "$scratch/host/bin/pip" install --quiet uv # pip would judge each dependency by this system
    fi
    "$scratch/host/bin/uv" pip install --quiet --python "$scratch/host/bin/python" \
        --python-platform "$wheels" --python-version 3.11 --only-binary :all: \
        --target "$scratch/python/$site" --requirements pyproject.toml pytest hypothesis "$@"
}
