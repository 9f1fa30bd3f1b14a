# The default toolchain: `zig c++` from the ziglang package. ULNA_TARGET is aarch64-, armv7- or x86_64-linux.
if(NOT ULNA_TARGET)
  cmake_host_system_information(RESULT host_cpu QUERY OS_PLATFORM)
  set(ULNA_TARGET ${host_cpu}-linux CACHE STRING "The CPU and system to build for")
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ULNA_TARGET Python_EXECUTABLE)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0] + '/zig', end='')"
  OUTPUT_VARIABLE zig COMMAND_ERROR_IS_FATAL ANY)

set(ULNA_ZIG ON)
set(CMAKE_SYSTEM_NAME Linux)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ULNA_TARGET})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^armv7")
  # NEON without fused multiply-add, which the Cortex-A9 lacks.
  set(target -mcpu=generic+v7a+neon -target arm-linux-gnueabihf.2.17)
  set(ULNA_STATIC_TARGET --target=arm-linux-musleabihf)
else()
  set(target -target ${ULNA_TARGET}-gnu.2.17)
  set(ULNA_STATIC_TARGET --target=${ULNA_TARGET}-musl)
endif()
set(CMAKE_C_COMPILER ${zig} cc ${target})
set(CMAKE_CXX_COMPILER ${zig} c++ ${target})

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
