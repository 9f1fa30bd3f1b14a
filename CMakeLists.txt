cmake_minimum_required(VERSION 3.25)

option(ULNA_WERROR "Treat compiler warnings as errors" OFF)
set(Python_EXECUTABLE python3 CACHE STRING "The Python that has the ziglang package")
if(NOT CMAKE_TOOLCHAIN_FILE AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
  set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_LIST_DIR}/cmake/zig.cmake)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG" CACHE STRING "")
project(ulna LANGUAGES C CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(${PROJECT_SOURCE_DIR})
# Kernels spell out their vectors. Vectorizing their bookkeeping loops too would only lengthen short calls.
add_compile_options(
  -O2 -std=c++20 -fno-exceptions -fno-rtti -fno-threadsafe-statics -ffp-contract=off -fno-math-errno
  -fno-tree-vectorize -fomit-frame-pointer -fno-strict-aliasing -fvisibility=hidden -ffunction-sections -fdata-sections
  -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi $<$<BOOL:${ULNA_WERROR}>:-Werror>
  $<$<AND:$<CONFIG:Release>,$<BOOL:${ULNA_ZIG}>>:-g0>)

# Each tier's instruction set. zig names Arm features through -mcpu and rejects -march.
set(tiers portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "64$")
  # Here it is the last resort, and a quarter of the library.
  set(portable_flags -Os)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  list(APPEND tiers avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND tiers neon dotprod i8mm)
  set(arm_base $<IF:$<BOOL:${ULNA_ZIG}>,-mcpu=generic,-march=armv8.2-a>)
  set(dotprod_flags ${arm_base}+dotprod+$<IF:$<BOOL:${ULNA_ZIG}>,fullfp16,fp16>)
  set(i8mm_flags ${dotprod_flags}+i8mm)
  set(i8mm_sources native/kernels/convolve.cc native/kernels/table.cc)
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cc)
file(GLOB delegate_sources CONFIGURE_DEPENDS delegate/*.cc)
file(GLOB kernel_sources CONFIGURE_DEPENDS native/kernels/*.cc)
add_library(kernels INTERFACE)
foreach(tier IN LISTS tiers)
  string(TOUPPER ${tier} upper)
  if(NOT ${tier}_sources)
    set(${tier}_sources ${kernel_sources})
  endif()
  add_library(kernels_${tier} OBJECT ${${tier}_sources})
  target_compile_definitions(kernels_${tier} PRIVATE ULNA_TIER=${tier} ULNA_TIER_${upper}_BUILD)
  target_compile_options(kernels_${tier} PRIVATE ${${tier}_flags})
  target_sources(kernels INTERFACE $<TARGET_OBJECTS:kernels_${tier}>)
endforeach()
add_library(ulna SHARED ${delegate_sources} ${runtime_sources})
add_executable(ulna-run EXCLUDE_FROM_ALL runner/main.cc ${runtime_sources})
if(ANDROID)
  target_sources(ulna PRIVATE java/jni.cc)
  target_compile_definitions(ulna PRIVATE ULNA_LOGCAT)
  target_link_libraries(ulna PRIVATE log)
  target_link_options(ulna PRIVATE LINKER:-z,max-page-size=16384)
endif()

# Linking as C keeps the C++ runtime out; a use of it fails here rather than on a device.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES "")
foreach(product ulna ulna-run)
  set_target_properties(${product} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${product} PRIVATE kernels m ${CMAKE_DL_LIBS} -pthread)
  target_link_options(${product} PRIVATE LINKER:--gc-sections $<$<CONFIG:Release>:LINKER:-S>)
endforeach()
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(ulna PROPERTIES LINK_DEPENDS ${exports})
target_link_options(ulna PRIVATE LINKER:--version-script=${exports},-Bsymbolic $<$<BOOL:${ULNA_ZIG}>:LINKER:-z,defs>)
# The runner may have another C library. Kernels use none of a library's types, so both products share their objects.
target_compile_options(ulna-run PRIVATE ${ULNA_STATIC_TARGET})
target_link_options(ulna-run PRIVATE -static ${ULNA_STATIC_TARGET})

if(SKBUILD)
  file(GLOB headers CONFIGURE_DEPENDS schemas/*.h)
  add_custom_command(
    OUTPUT _cdefs.py
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/generate_cdefs.py _cdefs.py ${headers}
    DEPENDS cmake/generate_cdefs.py ${headers})
  add_custom_target(cdefs ALL DEPENDS _cdefs.py)
  install(FILES ${PROJECT_BINARY_DIR}/_cdefs.py DESTINATION ulna)
  install(TARGETS ulna DESTINATION ulna)
  # `ulna build` compiles these for other devices.
  install(FILES CMakeLists.txt DESTINATION ulna/source)
  install(DIRECTORY cmake delegate java native runner schemas DESTINATION ulna/source
          REGEX "\\.py$|__pycache__|reports" EXCLUDE)
else()
  install(TARGETS ulna DESTINATION .)
  install(FILES delegate/ulna.h DESTINATION .)
endif()
