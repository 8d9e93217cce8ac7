lockstep_library(comm DIRECTORY . PUBLIC lockstep::base PRIVATE MPI::MPI_CXX deps::cudart)
