#include "cpu/kernels/make_kernel.hpp"
#include "cpu/kernels/row_routines.hpp"

namespace cubemm::cpu {

extern constinit const RowRoutines kAvx512Rows = row_routines();
extern constinit const Kernel kAvx512Fp32 = make_kernel<Fp32Dot>("avx512_fp32");
extern constinit const Kernel kAvx512DenseInt8 = make_kernel<Int16Dot>("avx512_int16");
extern constinit const Kernel kAvx512Int8 = make_kernel<Int8Dot>("avx512_int8");
extern constinit const Kernel kAvx512ScaledInt16 =
    make_kernel<ScaledInt16Dot>("avx512_scaled_int16");

}  // namespace cubemm::cpu
