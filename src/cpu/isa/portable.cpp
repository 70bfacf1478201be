#include "cpu/kernels/make_kernel.hpp"
#include "cpu/kernels/row_routines.hpp"

namespace cubemm::cpu {

extern constinit const RowRoutines kPortableRows = row_routines();
extern constinit const Kernel kPortableFp32 = make_kernel<Fp32Dot>("portable_fp32");
extern constinit const Kernel kPortableDenseInt8 = make_kernel<Int16Dot>("portable_int16");

}  // namespace cubemm::cpu
