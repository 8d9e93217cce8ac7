# The module that reads Parquet. Only it links Apache Arrow, and the programs open it on first use.
# pyarrow's wheel has no CMake package, and no library names without a version, so files are sought.
set(fetched ${PROJECT_BINARY_DIR}/arrow)
find_path(ARROW_INCLUDE_DIR parquet/arrow/reader.h HINTS ${fetched} PATH_SUFFIXES pyarrow/include)
if(NOT EXISTS ${ARROW_INCLUDE_DIR}/arrow/util/config.h)
  message(STATUS "Lockstep: no Parquet, for want of Apache Arrow; scripts/fetch_arrow.sh gets it")
  return()
endif()
set(least_version 21)
file(STRINGS ${ARROW_INCLUDE_DIR}/arrow/util/config.h abi REGEX "define ARROW_SO_VERSION ")
string(REGEX MATCH "[0-9]+" abi "${abi}")
cmake_path(GET ARROW_INCLUDE_DIR PARENT_PATH root)
foreach(name arrow parquet)
  find_library(${name}_library lib${name}.so.${abi} HINTS ${root} PATH_SUFFIXES lib lib64 NO_CACHE)
endforeach()
if(abi LESS ${least_version}00 OR NOT arrow_library OR NOT parquet_library)
  message(WARNING "Lockstep: no Parquet, since the Apache Arrow in ${root} is older than "
                  "${least_version} or lacks its libraries. Run scripts/fetch_arrow.sh, and "
                  "configure again with -UARROW_INCLUDE_DIR.")
  return()
endif()

add_library(lockstep_parquet MODULE module.cc text_column.cc)
set_target_properties(lockstep_parquet PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} CXX_VISIBILITY_PRESET hidden)
target_include_directories(lockstep_parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(lockstep_parquet SYSTEM PRIVATE ${ARROW_INCLUDE_DIR})
target_link_libraries(lockstep_parquet PRIVATE ${parquet_library} ${arrow_library})
install(TARGETS lockstep_parquet LIBRARY DESTINATION lib COMPONENT programs)

# An installed tree must not depend on the build folder. The wheel uses the user's pyarrow.
cmake_path(IS_PREFIX fetched ${root} is_fetched)
if(is_fetched AND NOT SKBUILD)
  file(GLOB notices ${fetched}/pyarrow-*.dist-info/licenses/*.txt)
  install(FILES ${arrow_library} ${parquet_library} ${notices}
          DESTINATION lib/lockstep/arrow COMPONENT programs)
  set_target_properties(lockstep_parquet PROPERTIES INSTALL_RPATH $ORIGIN/lockstep/arrow)
endif()
