# The default toolchain: `zig c++` from the ziglang package. ULNA_TARGET is aarch64-linux or x86_64-linux.
if(NOT ULNA_TARGET)
  cmake_host_system_information(RESULT host_cpu QUERY OS_PLATFORM)
  set(ULNA_TARGET ${host_cpu}-linux CACHE STRING "The CPU and system to build for")
endif()
set(ULNA_LIBC gnu.2.17 CACHE STRING "The C library; musl for the static runner")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ULNA_TARGET ULNA_LIBC Python_EXECUTABLE)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0] + '/zig', end='')"
  OUTPUT_VARIABLE zig COMMAND_ERROR_IS_FATAL ANY)

set(ULNA_ZIG ON)
set(CMAKE_SYSTEM_NAME Linux)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ULNA_TARGET})
set(CMAKE_C_COMPILER ${zig} cc -target ${ULNA_TARGET}-${ULNA_LIBC})
set(CMAKE_CXX_COMPILER ${zig} c++ -target ${ULNA_TARGET}-${ULNA_LIBC})

# A probe that links as C++ would make zig build libc++ first, which takes a minute.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_CXX_COMPILER_ID_TEST_FLAGS_FIRST -c)
set(CMAKE_CXX_COMPILER_ID_FLAGS_ALWAYS -c)
set(CMAKE_C_COMPILER_ID_TEST_FLAGS_FIRST -c)
set(CMAKE_C_COMPILER_ID_FLAGS_ALWAYS -c)
set(CMAKE_CXX_ARCHIVE_CREATE "\"${zig}\" ar qc <TARGET> <OBJECTS>")
set(CMAKE_C_ARCHIVE_CREATE "${CMAKE_CXX_ARCHIVE_CREATE}")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_C_ARCHIVE_FINISH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
