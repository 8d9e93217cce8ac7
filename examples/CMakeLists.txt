add_library(example_engine MODULE engine_plugin/example_engine.cc)
target_include_directories(example_engine PRIVATE ${PROJECT_SOURCE_DIR})
