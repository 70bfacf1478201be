// MUL_MAT and MUL_MAT_ID.
#pragma once

#include <ggml.h>

#include <cubemm/cubemm.hpp>
#include <vector>

namespace cubemm::ggml {

inline bool is_product(const ggml_tensor& node) {
  return node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID;
}

/// Whether the plug-in can compute this product, and should.
bool takes_product(const ggml_tensor& node);

/// How the product's activations are rounded.
std::optional<DType> rounding_of(const ggml_tensor& node);

/// Each token's ids in turn, with `experts` for a slot that is skipped. Throws for a bad id.
std::vector<int64_t> expert_ids(const ggml_tensor& ids, int64_t experts);

void compute_product(const ggml_tensor& node, const Context& context);

}  // namespace cubemm::ggml
