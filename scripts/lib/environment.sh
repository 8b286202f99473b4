# shellcheck shell=bash
# Where the scripts keep what they download, and how they find it again.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gst-plugin-nvcodec
export PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
export NVCODEC_GST_128=${NVCODEC_GST_128:-$cache/gstreamer-1.28}
# The Python module is built for the stable ABI. If PyO3 looked for an interpreter, each change of PATH would rebuild it.
export PYO3_NO_PYTHON=1

# The wheel's FFmpeg, which is built again when its recipe or the distribution's FFmpeg changes.
libav_folder() {
  local recipe
  recipe=$({ cat python/packaging/build-libav && dpkg-query -W 'libavcodec[0-9]*'; } | sha256sum)
  echo "$cache/libav-${recipe::12}"
}
