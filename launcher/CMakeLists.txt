lockstep_library(launcher COLD DIRECTORY . process hosts supervise status doctor
  PUBLIC lockstep::run lockstep::config
  PRIVATE lockstep::checkpoint nlohmann_json::nlohmann_json)
lockstep_program(launcher lockstep::launcher)

# The launcher carries this library inside itself, so that a copy of the program is complete.
add_library(lockstep_loopback_bind MODULE preload/loopback_bind.cc)
set_target_properties(lockstep_loopback_bind PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(lockstep_loopback_bind PRIVATE -fno-sanitize=all) # mpirun has no sanitizer.
target_link_options(lockstep_loopback_bind PRIVATE -fno-sanitize=all -s)
set(embedded ${PROJECT_BINARY_DIR}/generated/launcher/loopback_bind.inc)
add_custom_command(OUTPUT ${embedded} DEPENDS lockstep_loopback_bind preload/Embed.cmake
  COMMAND ${CMAKE_COMMAND} -DINPUT=$<TARGET_FILE:lockstep_loopback_bind> -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/preload/Embed.cmake)
target_sources(lockstep_launcher PRIVATE ${embedded})
