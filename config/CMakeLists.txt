lockstep_library(config COLD DIRECTORY .
  PUBLIC lockstep::base gflags
  PRIVATE nlohmann_json::nlohmann_json)
