#include "attention.hpp"

#include <ggml-impl.h>

#include "tensors.hpp"

namespace cubemm::ggml {

namespace {

// The node's sources and parameters, as ggml_flash_attn_ext numbers them.
constexpr int kQ = 0, kK = 1, kV = 2, kMask = 3, kSinks = 4, kKvRows = 5;
constexpr int kScale = 0, kAlibiBias = 1, kSoftCap = 2;

/// The heads of one entry along axis 3.
View heads_of(const ggml_tensor& tensor, int64_t entry) {
  View heads = matrix_of(tensor);
  heads.data += entry * tensor.nb[3];
  heads.groups = tensor.ne[2];
  heads.group_stride = static_cast<int64_t>(tensor.nb[2]);
  return heads;
}

}  // namespace

bool takes_attention(const ggml_tensor& node) {
  for (const int index : {kQ, kK, kV, kMask}) {
    if (node.src[index] != nullptr && !holds_floats(*node.src[index])) return false;
  }
  const ggml_tensor& k = *node.src[kK];
  const ggml_tensor* mask = node.src[kMask];
  return node.src[kKvRows] == nullptr && ggml_get_op_params_f32(&node, kAlibiBias) == 0 &&
         ggml_get_op_params_f32(&node, kSoftCap) == 0 && k.ne[2] == node.src[kV]->ne[2] &&
         (mask == nullptr || mask->ne[2] == 1 || mask->ne[2] == node.src[kQ]->ne[2]);
}

void compute_attention(const ggml_tensor& node, const Context& context) {
  const ggml_tensor& q = *node.src[kQ];
  AttentionOptions options{.scale = ggml_get_op_params_f32(&node, kScale)};
  if (node.src[kSinks] != nullptr) options.sinks = matrix_of(*node.src[kSinks]);
  for (int64_t entry = 0; entry < q.ne[3]; ++entry) {
    const auto shared = [&](const ggml_tensor& tensor) {
      return heads_of(tensor, entry / (q.ne[3] / tensor.ne[3]));
    };
    if (const ggml_tensor* mask = node.src[kMask]) {
      options.mask = heads_of(*mask, entry % mask->ne[3]).slice(0, 0, q.ne[1], node.src[kK]->ne[1]);
    }
    View out = heads_of(node, entry);  // whose heads come inside its tokens
    std::swap(out.groups, out.rows);
    std::swap(out.group_stride, out.row_stride);
    attention(heads_of(q, entry), shared(*node.src[kK]), shared(*node.src[kV]), out, options,
              context);
  }
}

}  // namespace cubemm::ggml
