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
extern const RowRoutines kPortableRows, kAvx2Rows, kAvx512Rows, kNeonRows;
extern const Kernel kPortableFp32, kPortableDenseInt8, kAvx2Fp32, kAvx2DenseInt8, kAvx2Int8,
    kAvxVnniDenseInt8, kAvxVnniInt8, kAvx512Fp32, kAvx512DenseInt8, kAvx512Int8, kVnniDenseInt8,
    kVnniInt8, kVbmiInt8, kVbmiInt8ToBf16, kAvx512Bf16, kAvx2ScaledInt16, kAvx512ScaledInt16,
    kAvx512ScaledBf16;
extern const Kernel kNeonFp32, kNeonDenseInt8, kNeonDotDenseInt8, kNeonDotInt8, kNeonBf16,
    kNeonScaledBf16;

namespace {

constexpr std::array kInstructionSets{
    InstructionSet{
        "portable", [] { return true; }, &kPortableRows, {&kPortableFp32, &kPortableDenseInt8}},
#if defined(__x86_64__)
    InstructionSet{
        "avx2", has_avx2, &kAvx2Rows, {&kAvx2Fp32, &kAvx2Int8, &kAvx2ScaledInt16, &kAvx2DenseInt8}},
    InstructionSet{
        "avx_vnni", has_avx_vnni, &kAvx2Rows, {&kAvx2Fp32, &kAvxVnniInt8, &kAvxVnniDenseInt8}},
    InstructionSet{"avx512",
                   has_avx512,
                   &kAvx512Rows,
                   {&kAvx512Fp32, &kAvx512Int8, &kAvx512ScaledInt16, &kAvx512DenseInt8}},
    InstructionSet{
        "avx512_vnni", has_avx512_vnni, &kAvx512Rows, {&kAvx512Fp32, &kVnniInt8, &kVnniDenseInt8}},
    InstructionSet{
        "avx512_vbmi", has_avx512_vbmi, &kAvx512Rows, {&kAvx512Fp32, &kVbmiInt8, &kVnniDenseInt8}},
    InstructionSet{
        "avx512_bf16",
        has_avx512_bf16,
        &kAvx512Rows,
        {&kAvx512Fp32, &kAvx512Bf16, &kVbmiInt8ToBf16, &kAvx512ScaledBf16, &kVnniDenseInt8}},
#elif defined(__aarch64__)
    InstructionSet{"neon", has_neon, &kNeonRows, {&kNeonFp32, &kNeonDenseInt8}},
    InstructionSet{
        "neon_dot", has_neon_dot, &kNeonRows, {&kNeonFp32, &kNeonDotInt8, &kNeonDotDenseInt8}},
    InstructionSet{"neon_bf16",
                   has_neon_bf16,
                   &kNeonRows,
                   {&kNeonFp32, &kNeonBf16, &kNeonDotInt8, &kNeonScaledBf16, &kNeonDotDenseInt8}},
#endif
};

std::atomic<const InstructionSet*> chosen{nullptr};

}  // namespace

const InstructionSet& best_instruction_set(std::string_view cap, std::string_view source) {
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
  if (cap.empty() && best->name == "avx512_bf16" && has_slow_bf16_dot()) --best;
  return *best;
}

const InstructionSet& default_instruction_set() {
  const InstructionSet* isa = chosen.load();
  if (isa == nullptr) {
    const char* cap = std::getenv("CUBEMM_MAX_ISA");
    isa = &best_instruction_set(cap != nullptr ? cap : "", "CUBEMM_MAX_ISA");
    chosen = isa;
  }
  return *isa;
}

const Kernel& find_kernel(std::string_view name) {
  for (const Kernel* kernel : default_instruction_set().kernels) {
    if (kernel != nullptr && kernel->name == name) return *kernel;
  }
  fail("kernel is '", name, "'; expected one that ", current_isa(), " has");
}

std::string_view current_isa() { return default_instruction_set().name; }

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const auto& isa : kInstructionSets) {
    if (isa.is_supported()) names.push_back(isa.name);
  }
  return names;
}

void set_max_isa(std::string_view name) {
  chosen = &best_instruction_set(name, "the instruction set");
}

std::vector<std::string_view> kernel_names() {
  std::vector<std::string_view> names;
  for (const Kernel* kernel : default_instruction_set().kernels) {
    if (kernel != nullptr) names.emplace_back(kernel->name);
  }
  return names;
}

}  // namespace cubemm::cpu
