lockstep_library(tensor DIRECTORY tensor
  PUBLIC lockstep::base
  PRIVATE OpenMP::OpenMP_CXX deps::cudart)
lockstep_library(graph DIRECTORY graph PUBLIC lockstep::tensor PRIVATE deps::cudart)
lockstep_library(ops DIRECTORY ops
  PUBLIC lockstep::graph
  PRIVATE deps::dnnl deps::random123 OpenMP::OpenMP_CXX deps::cudart)
set_source_files_properties(ops/packed_matrix.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
lockstep_library(compile DIRECTORY compile
  PUBLIC lockstep::ops
  PRIVATE lockstep::checkpoint deps::cudart)
lockstep_library(engines DIRECTORY engines
  PUBLIC lockstep::compile
  PRIVATE deps::cudart)
lockstep_library(nn DIRECTORY nn PUBLIC lockstep::compile lockstep::checkpoint)
lockstep_library(optim DIRECTORY optim PUBLIC lockstep::nn lockstep::config)
lockstep_library(formats DIRECTORY data/formats
  PUBLIC lockstep::config
  PRIVATE deps::csv deps::re2 deps::utf8proc nlohmann_json::nlohmann_json ZLIB::ZLIB)
lockstep_library(data DIRECTORY data
  PUBLIC lockstep::formats lockstep::tensor lockstep::config lockstep::checkpoint
  PRIVATE deps::re2 deps::utf8proc deps::xxhash nlohmann_json::nlohmann_json)
lockstep_library(init DIRECTORY init PUBLIC lockstep::data PRIVATE deps::re2)
lockstep_library(job DIRECTORY job
  PUBLIC lockstep::engines lockstep::optim lockstep::data lockstep::comm
  PRIVATE nlohmann_json::nlohmann_json)
lockstep_library(commands DIRECTORY commands PUBLIC lockstep::init lockstep::job)

lockstep_program(trainer lockstep::commands)
