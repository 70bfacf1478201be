// The everyday entry point. docs/cpp.md walks through it.
#pragma once

#include "cubemm/core/error.hpp"
#include "cubemm/core/executor.hpp"
#include "cubemm/core/limits.hpp"
#include "cubemm/cpu/context.hpp"
#include "cubemm/cpu/isa.hpp"
#include "cubemm/ops/attention.hpp"
#include "cubemm/ops/linear.hpp"
#include "cubemm/ops/matmul.hpp"
#include "cubemm/ops/moe.hpp"
#include "cubemm/ops/pack.hpp"
#include "cubemm/ops/quantize.hpp"
