// Which kernels run. The choice is made at run time, from the CPU and CUBEMM_MAX_ISA.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "cubemm/core/formats.hpp"

namespace cubemm::cpu {

std::string_view current_isa();

/// The instruction sets that this machine runs, from `portable` upwards.
std::vector<std::string_view> available_isas();

/// Does what CUBEMM_MAX_ISA does, for later calls. An empty name lifts the cap.
void set_max_isa(std::string_view name);

/// The kernel that multiplies these types, such as "avx512_bf16" or "avx2_int8".
std::string_view kernel_name(DType x, DType w, std::optional<DType> activations = {});

/// The kernels of the current instruction set.
std::vector<std::string_view> kernel_names();

/// How many outputs this process has recomputed in float64, far more slowly than the kernels run,
/// because their operands were too large for float32.
int64_t recomputed_outputs();

}  // namespace cubemm::cpu
