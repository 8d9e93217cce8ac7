lockstep_library(test_files DIRECTORY support PUBLIC lockstep::formats PRIVATE deps::zstd ZLIB::ZLIB)
lockstep_tests(../formats lockstep::test_files nlohmann_json::nlohmann_json)
