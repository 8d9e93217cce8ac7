lockstep_library(launcher DIRECTORY . PUBLIC lockstep::base lockstep::config)
lockstep_program(launcher lockstep::launcher)
