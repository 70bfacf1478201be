// Finds the nodes of an expert layer in a graph, and runs them as one MoE call.
//
// llama.cpp builds the layer like this, where each product may be followed by ADD_ID of a bias:
//
//   gate, up = MUL_MAT_ID(x), MUL_MAT_ID(x)     or the two halves of one product
//   inner    = GLU(gate, up)                    or SQR(RELU(up))
//   slots    = MUL(MUL_MAT_ID(inner), router weights)
//   out      = ADD(ADD(VIEW(slots), VIEW(slots)), ...)     or CONT(VIEW(slots)) for one slot
#pragma once

#include <ggml.h>

#include <cubemm/cubemm.hpp>

namespace cubemm::ggml {

/// Whether the node is one of those between the products or after them. The plug-in claims these,
/// so that a whole layer reaches it in one piece.
bool is_part_of_expert_layer(const ggml_tensor& node);

/// Runs the layer that starts at node `first`, and returns how many nodes it took. That is 0 if
/// they are no such layer, or if anything else needs a value from inside it.
int compute_expert_layer(const ggml_cgraph& graph, int first, const Context& context);

}  // namespace cubemm::ggml
