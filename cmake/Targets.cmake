# lockstep_library(<name> [COLD] DIRECTORY dirs... [PUBLIC deps...] [PRIVATE deps...])
#
# Makes lockstep::<name> of the folders' sources, leaving out main.cc. Files named *.cu and *_cuda.cc
# are built only with CUDA, and *_no_cuda.cc only without it. A COLD library has no loop over
# data or weights, so it is optimized less, and compiles in half the time.
function(lockstep_library name)
  cmake_parse_arguments(arg COLD "" "DIRECTORY;PUBLIC;PRIVATE" ${ARGN})
  set(sources "")
  set(schemas "")
  foreach(folder ${arg_DIRECTORY})
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    file(GLOB found CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu)
    list(APPEND sources ${found})
    file(GLOB found CONFIGURE_DEPENDS ${folder}/*.proto)
    list(APPEND schemas ${found})
  endforeach()
  set(with_cuda ${sources})
  set(without_cuda ${sources})
  list(FILTER with_cuda INCLUDE REGEX "_cuda\\.cc$|\\.cu$")
  list(FILTER without_cuda INCLUDE REGEX "_no_cuda\\.cc$")
  list(REMOVE_ITEM with_cuda ${without_cuda} "")
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(LOCKSTEP_WITH_CUDA)
    list(REMOVE_ITEM sources ${without_cuda} "")
  else()
    list(REMOVE_ITEM sources ${with_cuda} "")
  endif()

  set(target lockstep_${name})
  if(LOCKSTEP_UNITY)
    lockstep_join_kernels(${target} sources)
  endif()
  add_library(${target} STATIC ${sources})
  add_library(lockstep::${name} ALIAS ${target})
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_LIBRARIES ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(arg_COLD)
    target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)
  endif()

  # Most of a file's time goes to the headers that its folder shares. The simulated GPU's programs
  # replace the objects of the GPU sources, so those stay apart from the rest.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${with_cuda} ${without_cuda} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  foreach(schema ${schemas})
    lockstep_add_schema(${target} ${schema})
  endforeach()
endfunction()

# Replaces the .cu files in the list `sources_variable` by one that includes them all. CMake's own
# unity builds leave CUDA out before 3.31.
function(lockstep_join_kernels target sources_variable)
  set(kernels ${${sources_variable}})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  if(NOT kernels)
    return()
  endif()
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${target}.cu)
  list(JOIN kernels "\"\n#include \"" names)
  file(CONFIGURE OUTPUT ${unit} @ONLY CONTENT "#include \"@names@\"\n")
  set_source_files_properties(${unit} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  list(REMOVE_ITEM ${sources_variable} ${kernels})
  set(${sources_variable} ${${sources_variable}} ${unit} PARENT_SCOPE)
endfunction()

# Compiles folder/name.proto into `target`, to be included as "folder/name.pb.h".
function(lockstep_add_schema target schema)
  set(root ${PROJECT_BINARY_DIR}/generated)
  file(RELATIVE_PATH stem ${PROJECT_SOURCE_DIR} ${schema})
  string(REGEX REPLACE "\\.proto$" "" stem ${stem})
  file(MAKE_DIRECTORY ${root})
  add_custom_command(
    OUTPUT ${root}/${stem}.pb.cc ${root}/${stem}.pb.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} -I${Protobuf_INCLUDE_DIRS} --cpp_out=${root}
            ${schema}
    DEPENDS ${schema})
  target_sources(${target} PRIVATE ${root}/${stem}.pb.cc ${root}/${stem}.pb.h)
  set_source_files_properties(${root}/${stem}.pb.cc PROPERTIES
                              COMPILE_OPTIONS "-w;-O1" SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${root}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

# Makes the program <name> of the current folder's main.cc.
function(lockstep_program name)
  set(target ${name})
  if(NOT PROJECT_IS_TOP_LEVEL) # The project around this one may have a `trainer` of its own.
    set(target lockstep_${name}_program)
  endif()
  add_executable(${target} main.cc)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()
