# Each instruction set is one source file with its own flags. src/cpu/*_features.hpp check for the
# same features at run time.
set(CUBEMM_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND CUBEMM_ISAS avx2 avx_vnni avx512 avx512_vnni avx512_vbmi avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  list(APPEND CUBEMM_ISAS neon neon_dot neon_bf16)
endif()

set(flags_portable -DCUBEMM_PORTABLE) # every 64-bit Arm compiler has NEON switched on
set(flags_neon_dot -march=armv8.2-a+dotprod)
set(flags_neon_bf16 -march=armv8.2-a+dotprod+bf16)
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx_vnni ${flags_avx2} -mavxvnni)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512_vnni ${flags_avx512} -mavx512vnni)
set(flags_avx512_vbmi ${flags_avx512_vnni} -mavx512vbmi)
set(flags_avx512_bf16 ${flags_avx512_vbmi} -mavx512bf16)

# The files of other architectures too, so that the rest of the build can leave them out.
file(GLOB CUBEMM_ISA_SOURCES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cpu/isa/*.cpp)

add_library(cubemm_isa OBJECT)
foreach(isa IN LISTS CUBEMM_ISAS)
  target_sources(cubemm_isa PRIVATE src/cpu/isa/${isa}.cpp)
  # Optimised in every build type, so that no shared inline function is emitted with these flags.
  # A short loop that straddles a cache line can run at half speed, so loops are aligned.
  set_source_files_properties(src/cpu/isa/${isa}.cpp PROPERTIES COMPILE_OPTIONS
                                                                "-O2;-falign-loops=32;${flags_${isa}}")
endforeach()
