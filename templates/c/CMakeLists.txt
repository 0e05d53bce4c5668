cmake_minimum_required(VERSION 3.18)
project(divider C)

set(CMAKE_C_STANDARD 11)
add_compile_options(-Wall -Wextra)

find_path(STANDPIPE_HEADERS standpipe.h)
find_library(STANDPIPE_LIBRARY standpipe)
if(NOT STANDPIPE_HEADERS OR NOT STANDPIPE_LIBRARY)
  message(FATAL_ERROR "Standpipe's C library is missing. Use ./run, or set CMAKE_PREFIX_PATH to "
                      "the prefix that you gave `cargo xtask install-c`.")
endif()
include_directories(${PROJECT_SOURCE_DIR} ${STANDPIPE_HEADERS})
link_libraries(${STANDPIPE_LIBRARY})

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(host host.c)
  add_executable(agent agent/main.c agent/pc.c)
else()
  set(linker_script ${PROJECT_SOURCE_DIR}/agent/mps2.ld)
  add_executable(agent agent/main.c agent/mps2.c)
  target_link_options(agent PRIVATE -nostdlib -T${linker_script} LINKER:--gc-sections,-z,noexecstack)
  set_target_properties(agent PROPERTIES LINK_DEPENDS ${linker_script})
endif()
