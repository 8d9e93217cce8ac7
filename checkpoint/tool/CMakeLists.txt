lockstep_program(ckpt lockstep::checkpoint)
