#!/bin/sh
# In a bundle, each program in bin/ and test_bin/ is a link to this script. It runs the program of
# the same name with the bundle's own loader, libraries and Open MPI.
self=$0
while target=$(readlink "$self") && [ "$target" != ../libexec/wrapper.sh ]; do
  case $target in
    /*) self=$target ;;
    *) self=$(dirname "$self")/$target ;;
  esac
done
name=${self##*/}
folder=$(CDPATH='' cd -- "$(dirname "$self")" && pwd -P)
root=${folder%/*}

export PATH="$root/bin:$PATH"
export OPAL_PREFIX="$root" OPAL_PKGDATADIR="$root/share/openmpi" OPAL_SYSCONFDIR="$root/etc"
export OMPI_MCA_mca_base_component_path="$root/lib/openmpi"
export PMIX_MCA_mca_base_component_path="$root/lib/pmix"
export OMPI_MCA_plm=isolated HWLOC_PLUGINS_PATH="$root/etc"
exec "$root/lib/loader" --library-path "$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
  --argv0 "$folder/$name" "$root/libexec/$name" "$@"
