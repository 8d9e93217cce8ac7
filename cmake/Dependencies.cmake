# Third-party libraries. debian_libraries.txt names the Debian package of each. The
# installed package reads this file too, since its libraries are static.

# Stops if `version` is known and below `least`. find_package's own check will not do: it passes
# over an old copy without a word, and some packages take a later major version for a mismatch.
function(lockstep_require name version least)
  if(version AND version VERSION_LESS least)
    message(FATAL_ERROR "Found ${name} ${version}, and Lockstep needs ${least} or later. Install a "
                        "later one, remove ${CMAKE_BINARY_DIR}/CMakeCache.txt, and configure again "
                        "with -DCMAKE_PREFIX_PATH=PREFIX.")
  endif()
endfunction()

# As lockstep_require, with the version of the macros <prefix>MAJOR<suffix> and <prefix>MINOR<suffix>
# in the first of `directories` that has `header`.
function(lockstep_require_by_header name least header prefix suffix directories)
  set(path path-NOTFOUND)
  find_file(path ${header} HINTS ${directories} NO_DEFAULT_PATH NO_CACHE)
  if(path)
    file(STRINGS ${path} lines REGEX "define +${prefix}(MAJOR|MINOR)${suffix} ")
    string(REGEX MATCHALL " [0-9]+" numbers "${lines}")
    list(TRANSFORM numbers STRIP)
    list(JOIN numbers . version)
    lockstep_require("${name}" "${version}" ${least})
  endif()
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
# From protobuf 22, programs must link Abseil as well, which only protobuf's own package knows.
# Debian ships none, and its protobuf is older.
find_package(Protobuf CONFIG QUIET)
if(Protobuf_FOUND)
  get_target_property(Protobuf_INCLUDE_DIRS protobuf::libprotobuf INTERFACE_INCLUDE_DIRECTORIES)
  list(GET Protobuf_INCLUDE_DIRS 0 Protobuf_INCLUDE_DIRS)
else()
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gflags REQUIRED)
find_package(fmt REQUIRED)
# Our headers take fmt::format from <fmt/core.h>, which before fmt 11 is far quicker to read than
# <fmt/format.h>. From 12.2 it has that function only on request.
if(fmt_VERSION VERSION_GREATER_EQUAL 12.2)
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# Defines deps::<name> for a library that ships no usable CMake package.
function(lockstep_find name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(NOT "HEADER_ONLY" IN_LIST ARGN)
    find_library(${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(deps::${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

lockstep_find(dnnl oneapi/dnnl/dnnl.h)
lockstep_find(xxhash xxhash.h)
lockstep_find(utf8proc utf8proc.h)
lockstep_find(csv csv.h)
lockstep_find(re2 re2/re2.h)
lockstep_find(pcre2-8 pcre2.h)
lockstep_find(zstd zstd.h)
lockstep_find(random123 Random123/philox.h HEADER_ONLY)

lockstep_require(protobuf "${Protobuf_VERSION}" 3.21)
lockstep_require(fmt "${fmt_VERSION}" 9.1)
lockstep_require(spdlog "${spdlog_VERSION}" 1.10)
lockstep_require(nlohmann_json "${nlohmann_json_VERSION}" 3.10)
lockstep_require_by_header(oneDNN 2.3 oneapi/dnnl/dnnl_version.h DNNL_VERSION_ "" ${dnnl_INCLUDE_DIR})
lockstep_require_by_header(xxHash 0.8 xxhash.h XXH_VERSION_ "" ${xxhash_INCLUDE_DIR})
lockstep_require_by_header(PCRE2 10.37 pcre2.h PCRE2_ "" ${pcre2-8_INCLUDE_DIR})
lockstep_require_by_header("Open MPI" 4.1 mpi.h OMPI_ _VERSION
                           "${MPI_CXX_INCLUDE_DIRS};${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES}")

# The static runtime is the only part of CUDA that is linked. The rest is opened on first use.
add_library(deps::cudart INTERFACE IMPORTED)
if(LOCKSTEP_WITH_CUDA)
  # A user's project may not have enabled CUDA yet. The runtime must be that of the nvcc it will get.
  lockstep_find_nvcc(lockstep_nvcc)
  if(lockstep_nvcc AND NOT CMAKE_CUDA_COMPILER_LOADED)
    list(GET lockstep_nvcc 0 lockstep_nvcc)
    set(CUDAToolkit_NVCC_EXECUTABLE ${lockstep_nvcc} CACHE FILEPATH "The CUDA Toolkit's nvcc")
  endif()
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(deps::cudart INTERFACE CUDA::cudart_static)
endif()
