find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(static_graphs static_graphs.cc)
target_link_libraries(static_graphs PRIVATE lockstep::train benchmark::benchmark_main)

add_executable(kernels kernels.cc)
target_link_libraries(kernels PRIVATE lockstep::ops lockstep::comm benchmark::benchmark
                                      deps::dnnl OpenMP::OpenMP_CXX)

# An op checks its inputs when it runs, so a benchmark that compiles may still be out of date.
foreach(program kernels static_graphs)
  add_test(NAME BenchmarkRuns.${program} COMMAND ${program} --benchmark_min_time=0.001)
endforeach()
