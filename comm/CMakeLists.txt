# MPI is opened on first use. Naming it here gives its header, and puts its folder on the run path.
lockstep_library(comm DIRECTORY . PUBLIC lockstep::run PRIVATE MPI::MPI_CXX deps::cudart)

# The lowest compute capability that the kernels are built for, or 0 if CMake was told "native".
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(SORT architectures COMPARE NATURAL)
string(REGEX MATCH "^[0-9]+" oldest "${architectures}")
if(NOT oldest)
  set(oldest 0)
endif()
set_property(SOURCE devices_cuda.cc PROPERTY COMPILE_DEFINITIONS LOCKSTEP_OLDEST_GPU=${oldest})
