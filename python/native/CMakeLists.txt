# The compiled part of the wheel: the three programs, and the module behind lockstep.Model.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS module.cc)
target_compile_options(nanobind-static PRIVATE -w) # Our warnings are not for its sources.
target_link_libraries(_native PRIVATE lockstep::base lockstep::lockstep)
# The process may hold other copies of our dependencies, the CUDA runtime above all.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

# NVIDIA's wheels put their libraries in these folders of site-packages: from CUDA 13 on, most in one.
set(nvidia_folders cu${CUDAToolkit_VERSION_MAJOR} cublas cuda_nvrtc cuda_runtime cudnn nccl)
list(TRANSFORM nvidia_folders REPLACE ".+" "$ORIGIN/../nvidia/\\0/lib" OUTPUT_VARIABLE from_package)
list(TRANSFORM nvidia_folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib" OUTPUT_VARIABLE from_below)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib;${from_package}")
set_target_properties(trainer PROPERTIES INSTALL_RPATH "${from_below}")
if(TARGET lockstep_cudnn) # It installs itself, into lib/.
  set_target_properties(lockstep_cudnn PROPERTIES INSTALL_RPATH "${from_below}")
endif()
if(TARGET lockstep_parquet) # Likewise. The pyarrow that it was built against may be a temporary one.
  set_target_properties(lockstep_parquet PROPERTIES
    INSTALL_RPATH $ORIGIN/../../pyarrow INSTALL_RPATH_USE_LINK_PATH OFF)
endif()

install(TARGETS _native LIBRARY DESTINATION . COMPONENT programs)
install(TARGETS trainer launcher ckpt RUNTIME DESTINATION bin COMPONENT programs)
