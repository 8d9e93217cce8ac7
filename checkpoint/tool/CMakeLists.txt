lockstep_program(ckpt lockstep::checkpoint nlohmann_json::nlohmann_json)
