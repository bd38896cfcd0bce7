# `burstport build-runner` runs this. By hand, set one of:
#   EXECUTORCH_WHEEL   the executorch folder of an installed or unpacked Linux wheel
#   EXECUTORCH_SOURCE  a checkout with its submodules, which Android, Vulkan and QNN need
cmake_minimum_required(VERSION 3.24)
project(burstport_runner C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

add_executable(burstport-runner main.cpp network.cpp request.cpp)
target_compile_options(burstport-runner PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
set_target_properties(burstport-runner PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS burstport-runner DESTINATION . COMPONENT runner)

if(EXECUTORCH_WHEEL)
  file(STRINGS "${EXECUTORCH_WHEEL}/version.py" version REGEX "^__version__")
  foreach(part "" _threadpool _kernels_optimized _kernels_quantized _backend_xnnpack)
    list(APPEND libraries "${EXECUTORCH_WHEEL}/lib/libexecutorch${part}.so")
  endforeach()
  target_include_directories(burstport-runner SYSTEM PRIVATE
    "${EXECUTORCH_WHEEL}/include" "${EXECUTORCH_WHEEL}/include/executorch/runtime/core/portable_type/c10")
  # The wheel's libraries were compiled with these, and its headers have to agree.
  target_compile_definitions(burstport-runner PRIVATE C10_USING_CUSTOM_GENERATED_MACROS ET_EVENT_TRACER_ENABLED)
  # Kernels and delegates register themselves. Nothing refers to them, so the linker would drop them.
  target_link_libraries(burstport-runner PRIVATE -Wl,--no-as-needed ${libraries})
  install(FILES ${libraries} DESTINATION . COMPONENT runner)
elseif(EXECUTORCH_SOURCE)
  if(CMAKE_VERSION VERSION_LESS 3.29)
    message(FATAL_ERROR "A build from ExecuTorch's source needs CMake 3.29 or later.")
  endif()
  file(STRINGS "${EXECUTORCH_SOURCE}/version.txt" version)
  foreach(part XNNPACK KERNELS_OPTIMIZED KERNELS_QUANTIZED EXTENSION_DATA_LOADER EXTENSION_FLAT_TENSOR
               EXTENSION_MODULE EXTENSION_NAMED_DATA_MAP EXTENSION_TENSOR)
    set(EXECUTORCH_BUILD_${part} ON CACHE BOOL "")
  endforeach()
  # A release build leaves these out, and then cannot say why a program does not load.
  set(EXECUTORCH_ENABLE_LOGGING ON CACHE BOOL "")
  set(EXECUTORCH_LOG_LEVEL Error CACHE STRING "")
  set(EXECUTORCH_ENABLE_PROGRAM_VERIFICATION ON CACHE BOOL "")
  add_subdirectory("${EXECUTORCH_SOURCE}" executorch EXCLUDE_FROM_ALL)
  target_link_libraries(burstport-runner PRIVATE
    executorch executorch::backends executorch::extensions executorch::kernels extension_threadpool)
  if(EXECUTORCH_ENABLE_EVENT_TRACER)
    target_compile_definitions(burstport-runner PRIVATE ET_EVENT_TRACER_ENABLED)
  endif()
  if(EXECUTORCH_BUILD_QNN)
    install(FILES $<TARGET_FILE:qnn_executorch_backend> DESTINATION . COMPONENT runner)
  endif()
else()
  message(FATAL_ERROR "Set EXECUTORCH_WHEEL or EXECUTORCH_SOURCE.")
endif()

string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
target_compile_definitions(burstport-runner PRIVATE EXECUTORCH_VERSION="${version}")
