#include "cpu/dispatch.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "cpu/x86_features.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"

namespace cubemm::cpu {

namespace {

constexpr std::array kInstructionSets{
    InstructionSet{"portable", [] { return true; }, &kPortableRows, &kPortableFp32},
#if defined(__x86_64__)
    InstructionSet{"avx2", has_avx2, &kAvx2Rows, &kAvx2Fp32, &kAvx2Int8},
    InstructionSet{"avx512", has_avx512, &kAvx512Rows, &kAvx512Fp32, &kAvx512Int8},
    InstructionSet{"avx512_vnni", has_avx512_vnni, &kAvx512Rows, &kAvx512Fp32, &kVnniInt8},
    InstructionSet{"avx512_bf16", has_avx512_bf16, &kAvx512Rows, &kAvx512Fp32, &kVbmiInt8,
                   &kAvx512Bf16},
    InstructionSet{"amx", enable_amx, &kAvx512Rows, &kAvx512Fp32, &kVbmiInt8, &kAmxBf16},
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
  const auto* best = kInstructionSets.begin();
  while (best != last && best[1].is_supported()) ++best;
  if (cap.empty() && best->name == "avx512_bf16" && has_slow_bf16_dot()) --best;
  return best;
}

/// The bf16 numbers that add up to any value of this type.
int bf16_terms(DType type) {
  if (is_mx(type) || type == DType::kBFloat16) return 1;
  return type == DType::kFloat16 ? 2 : 3;
}

std::vector<const Family*> families() {
  const InstructionSet& isa = instruction_set();
  std::vector<const Family*> all{isa.fp32, isa.bf16, isa.int8};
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

Route choose_route(const InstructionSet& isa, DType x, DType w, std::optional<DType> activations) {
  if (activations == x) activations.reset();
  const DType values = activations.value_or(x);
  const int terms = bf16_terms(values);
  const auto route = [&](const Family* family, int split) {
    return Route{isa.rows, family, {x, activations, values, w, split}};
  };

  const bool has_matrix_unit = isa.bf16 != nullptr && isa.bf16->is_matrix_unit;
  if (has_matrix_unit && terms == 1) return route(isa.bf16, terms);
  const bool integral =
      values == DType::kInt8 || (is_mx(values) && mx_format(values).is_integral());
  if (integral && isa.int8 != nullptr && isa.int8->multiply[static_cast<size_t>(w)] != nullptr) {
    return route(isa.int8, 1);
  }
  if (has_matrix_unit || (isa.bf16 != nullptr && terms == 1)) return route(isa.bf16, terms);
  return route(isa.fp32, 1);
}

const Family& find_family(std::string_view name) {
  for (const Family* family : families()) {
    if (family->name == name) return *family;
  }
  fail("kernel is '", name, "'; expected one that ", current_isa(), " has");
}

std::string_view current_isa() { return instruction_set().name; }

std::vector<std::string_view> available_isas() {
  std::vector<std::string_view> names;
  for (const auto& isa : kInstructionSets) {
    if (!isa.is_supported()) break;
    names.push_back(isa.name);
  }
  return names;
}

void set_max_isa(std::string_view name) { chosen = best_up_to(name, "the instruction set"); }

std::string_view kernel_name(DType x, DType w, std::optional<DType> activations) {
  if (!is_mx(w)) fail<TypeError>("w is ", name_of(w), "; expected an MX format");
  return choose_route(instruction_set(), x, w, activations).family->name;
}

std::vector<std::string_view> kernel_names() {
  std::vector<std::string_view> names;
  for (const Family* family : families()) names.emplace_back(family->name);
  return names;
}

}  // namespace cubemm::cpu
