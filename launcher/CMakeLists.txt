lockstep_library(launcher DIRECTORY . PUBLIC lockstep::base lockstep::config PRIVATE lockstep::checkpoint)
lockstep_program(launcher lockstep::launcher)
