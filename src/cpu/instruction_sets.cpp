#include "cpu/instruction_sets.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "cpu/arm_features.hpp"
#include "cpu/x86_features.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"

namespace cubemm::cpu {

// Defined under isa/.
extern const RowKernels kPortableRows, kAvx2Rows, kAvx512Rows, kNeonRows;
extern const Kernel kPortableFp32, kPortableDenseInt8, kAvx2Fp32, kAvx2DenseInt8, kAvx2Int8,
    kAvxVnniDenseInt8, kAvxVnniInt8, kAvx512Fp32, kAvx512DenseInt8, kAvx512Int8, kVnniDenseInt8,
    kVnniInt8, kVbmiInt8, kVbmiInt8ToBf16, kAvx512Bf16, kAvx2ScaledInt16, kAvx512ScaledInt16,
    kAvx512ScaledBf16;
extern const Kernel kNeonFp32, kNeonDenseInt8, kNeonDotDenseInt8, kNeonDotInt8, kNeonBf16,
    kNeonScaledBf16;

namespace {

constexpr std::array kInstructionSets{
    InstructionSet{"portable", [] { return true; }, &kPortableRows, &kPortableFp32,
                   &kPortableDenseInt8},
#if defined(__x86_64__)
    InstructionSet{"avx2", has_avx2, &kAvx2Rows, &kAvx2Fp32, &kAvx2DenseInt8, &kAvx2Int8,
                   &kAvx2ScaledInt16},
    InstructionSet{"avx_vnni", has_avx_vnni, &kAvx2Rows, &kAvx2Fp32, &kAvxVnniDenseInt8,
                   &kAvxVnniInt8},
    InstructionSet{"avx512", has_avx512, &kAvx512Rows, &kAvx512Fp32, &kAvx512DenseInt8,
                   &kAvx512Int8, &kAvx512ScaledInt16},
    InstructionSet{"avx512_vnni", has_avx512_vnni, &kAvx512Rows, &kAvx512Fp32, &kVnniDenseInt8,
                   &kVnniInt8},
    InstructionSet{"avx512_vbmi", has_avx512_vbmi, &kAvx512Rows, &kAvx512Fp32, &kVnniDenseInt8,
                   &kVbmiInt8},
    InstructionSet{"avx512_bf16", has_avx512_bf16, &kAvx512Rows, &kAvx512Fp32, &kVnniDenseInt8,
                   &kVbmiInt8ToBf16, &kAvx512ScaledBf16, &kAvx512Bf16},
#elif defined(__aarch64__)
    InstructionSet{"neon", has_neon, &kNeonRows, &kNeonFp32, &kNeonDenseInt8},
    InstructionSet{"neon_dot", has_neon_dot, &kNeonRows, &kNeonFp32, &kNeonDotDenseInt8,
                   &kNeonDotInt8},
    InstructionSet{"neon_bf16", has_neon_bf16, &kNeonRows, &kNeonFp32, &kNeonDotDenseInt8,
                   &kNeonDotInt8, &kNeonScaledBf16, &kNeonBf16},
#endif
};

std::atomic<const InstructionSet*> chosen{nullptr};

const InstructionSet* best_up_to(std::string_view cap, std::string_view source) {
  const auto* last = cap.empty() ? &kInstructionSets.back()
                                 : std::ranges::find(kInstructionSets, cap, &InstructionSet::name);
  if (last == kInstructionSets.end()) {
    std::string names;
    for (const auto& isa : kInstructionSets)
      names.append(names.empty() ? "" : ", ").append(isa.name);
    fail(source, " is '", cap, "'; expected one of ", names);
  }
  const auto* best = last;
  while (!best->is_supported()) --best;
  if (cap.empty() && best->bf16 != nullptr && has_slow_bf16_dot()) --best;
  return best;
}

std::vector<const Kernel*> kernels() {
  const InstructionSet& isa = instruction_set();
  std::vector<const Kernel*> all{isa.fp32, isa.bf16, isa.int8, isa.int8_in_pairs, isa.dense_int8};
  std::erase(all, nullptr);
  return all;
}

}  // namespace

const InstructionSet& instruction_set() {
  const InstructionSet* isa = chosen.load();
  if (isa == nullptr) {
    const char* cap = std::getenv("CUBEMM_MAX_ISA");
    isa = best_up_to(cap != nullptr ? cap : "", "CUBEMM_MAX_ISA");
    chosen = isa;
  }
  return *isa;
}

const Kernel& find_kernel(std::string_view name) {
  for (const Kernel* kernel : kernels()) {
    if (kernel->name == name) return *kernel;
  }
  fail("kernel is '", name, "'; expected one that ", current_isa(), " has");
}

std::string_view current_isa() { return instruction_set().name; }

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const auto& isa : kInstructionSets) {
    if (isa.is_supported()) names.push_back(isa.name);
  }
  return names;
}

void set_max_isa(std::string_view name) { chosen = best_up_to(name, "the instruction set"); }

std::vector<std::string_view> kernel_names() {
  std::vector<std::string_view> names;
  for (const Kernel* kernel : kernels()) names.emplace_back(kernel->name);
  return names;
}

}  // namespace cubemm::cpu
