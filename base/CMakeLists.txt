lockstep_library(base DIRECTORY .
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog deps::xxhash ${CMAKE_DL_LIBS})
target_compile_definitions(lockstep_base PUBLIC LOCKSTEP_WITH_CUDA=$<BOOL:${LOCKSTEP_WITH_CUDA}>)

set(build_id_header ${PROJECT_BINARY_DIR}/generated/base/build_id.inc)
add_custom_target(lockstep_build_id
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${build_id_header} -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake
  BYPRODUCTS ${build_id_header})
add_dependencies(lockstep_base lockstep_build_id)
target_include_directories(lockstep_base SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
