// FLASH_ATTN_EXT.
#pragma once

#include <ggml.h>

#include <cubemm/cubemm.hpp>

namespace cubemm::ggml {

/// Whether the library can compute this node.
bool takes_attention(const ggml_tensor& node);

void compute_attention(const ggml_tensor& node, const Context& context);

}  // namespace cubemm::ggml
