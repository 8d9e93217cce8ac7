lockstep_library(run COLD DIRECTORY . PUBLIC lockstep::base PRIVATE nlohmann_json::nlohmann_json)
