lockstep_library(config DIRECTORY .
  PUBLIC lockstep::base gflags
  PRIVATE nlohmann_json::nlohmann_json)
