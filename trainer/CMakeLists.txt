lockstep_library(tensor DIRECTORY tensor PUBLIC lockstep::base PRIVATE deps::cudart)
lockstep_library(kernels DIRECTORY kernels
  PUBLIC lockstep::tensor
  PRIVATE deps::dnnl deps::random123 OpenMP::OpenMP_CXX deps::cudart)
# GCC would turn the short copies of packing into calls, and would not fuse a lone chain of
# multiply-adds, which gives a tile of one row other bits.
set(gcc_gemm_flags -fno-tree-loop-distribute-patterns --param=avoid-fma-max-bits=0)
set_source_files_properties(kernels/packed_matrix.cc PROPERTIES COMPILE_OPTIONS
  "-ffp-contract=fast;$<$<CXX_COMPILER_ID:GNU>:${gcc_gemm_flags}>")
add_subdirectory(cudnn)
lockstep_library(graph DIRECTORY graph PUBLIC lockstep::kernels PRIVATE deps::cudart)
lockstep_library(ops DIRECTORY ops ops/rnn PUBLIC lockstep::graph PRIVATE deps::random123 deps::cudart)
lockstep_library(compile DIRECTORY compile
  PUBLIC lockstep::ops
  PRIVATE lockstep::checkpoint deps::cudart)
lockstep_library(engines COLD DIRECTORY engines
  PUBLIC lockstep::compile
  PRIVATE deps::dnnl deps::cudart)

# The nvrtc engine's kernels begin with the text of the headers that all other kernels use.
set(shared_math "")
foreach(header tensor/device.h tensor/bf16.h kernels/math.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#(include|pragma once)[^\n]*\n" "" text "${text}")
  string(APPEND shared_math "${text}")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/trainer/engines/shared_math.inc @ONLY
     CONTENT "R\"source(@shared_math@)source\"")
target_include_directories(lockstep_engines SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
lockstep_library(nn COLD DIRECTORY nn PUBLIC lockstep::compile lockstep::checkpoint)
lockstep_library(optim COLD DIRECTORY optim PUBLIC lockstep::nn lockstep::config PRIVATE deps::re2)
lockstep_library(formats DIRECTORY data/formats
  PUBLIC lockstep::run lockstep::config
  PRIVATE deps::csv deps::re2 deps::utf8proc deps::zstd nlohmann_json::nlohmann_json ZLIB::ZLIB)
add_subdirectory(parquet)
lockstep_library(subwords DIRECTORY data/subwords
  PUBLIC lockstep::base
  PRIVATE deps::pcre2-8 deps::utf8proc nlohmann_json::nlohmann_json)
lockstep_library(data DIRECTORY data
  PUBLIC lockstep::formats lockstep::subwords lockstep::kernels lockstep::config lockstep::checkpoint
  PRIVATE lockstep::huggingface deps::re2 deps::utf8proc deps::xxhash nlohmann_json::nlohmann_json)
lockstep_library(init DIRECTORY init PUBLIC lockstep::data lockstep::huggingface PRIVATE deps::re2)
lockstep_library(model COLD DIRECTORY model
  PUBLIC lockstep::engines lockstep::optim lockstep::data lockstep::huggingface)
lockstep_library(infer DIRECTORY infer
  PUBLIC lockstep::model
  PRIVATE deps::utf8proc nlohmann_json::nlohmann_json)
lockstep_library(report COLD DIRECTORY report
  PUBLIC lockstep::model lockstep::comm
  PRIVATE nlohmann_json::nlohmann_json)
lockstep_library(train DIRECTORY train
  PUBLIC lockstep::infer lockstep::report
  PRIVATE nlohmann_json::nlohmann_json)
lockstep_library(commands COLD DIRECTORY commands PUBLIC lockstep::init lockstep::train)

lockstep_program(trainer lockstep::commands)
