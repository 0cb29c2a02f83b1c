#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"

// Ops whose work is ordinary C++ on the host: a call of a library, or a loop that no kernel form
// expresses. The same code is the op's reference evaluation and the CPU's custom call. They promote
// no dtypes, and take empty operands.
namespace frit::frontend {

// count_true(mask) is an i64 of rank 0.
inline constexpr std::string_view kCountTrue = "count_true";
// true_positions(mask, size) has the first row-major positions at which it is true, and then -1.
inline constexpr std::string_view kTruePositions = "true_positions";
// top_positions(x, count, descending) is the start of an `argsort` along the last axis.
inline constexpr std::string_view kTopPositions = "top_positions";
// ranked_position(x, rank) is the element of that `argsort` which has each line's rank. The ranks
// are i64 with a last axis of one, and are clamped to the line.
inline constexpr std::string_view kRankedPosition = "ranked_position";
// search_sorted(boundaries, x, right) counts the boundaries before each x, by bisection. Both are
// matrices of one dtype, which is f32, f64 or i64, and have a row for each search.
inline constexpr std::string_view kSearchSorted = "search_sorted";
// suppress_overlaps(boxes, candidates, threshold, most) takes boxes [..., n, 4] as two corners,
// with the best first. It keeps each candidate whose intersection over union with those already
// kept is at most the threshold, up to `most` of them, and gives a mask.
inline constexpr std::string_view kSuppressOverlaps = "suppress_overlaps";
// roi_align(x, boxes, images, size, scale, samples, aligned, takes_max) pools a region of an NHWC
// image for each box. roi_align_gradient has the result's gradient as x, and then the image's
// shape.
inline constexpr std::string_view kRoiAlign = "roi_align";
inline constexpr std::string_view kRoiAlignGradient = "roi_align_gradient";

// expert_matmul(x, weights, ends) multiplies the rows of x up to ends[0] by weights[0] transposed,
// those up to ends[1] by the next, and so on. Rows after the last end give zeros. The weights may
// be of any float dtype. expert_matmul_gradient(grad, x, ends) gives their gradient.
inline constexpr std::string_view kExpertMatmul = "expert_matmul";
inline constexpr std::string_view kExpertMatmulGradient = "expert_matmul_gradient";

// bitcast(x, dtype) reads the same bytes as another dtype, and scales the last axis to fit.
inline constexpr std::string_view kBitcast = "bitcast";
// gcd(x, y), on i64.
inline constexpr std::string_view kGcd = "gcd";
// special_function(operands, name), on f64 operands of one shape. special_functions.cc lists them.
inline constexpr std::string_view kSpecialFunction = "special_function";

// A complex tensor has a last axis of two: the real part and the imaginary part. These transform
// the last other axis, and do not scale. fft(x, inverse) takes such pairs, and real_fft(x) takes
// real numbers and gives the first n/2 + 1 frequencies.
inline constexpr std::string_view kFft = "fft";
inline constexpr std::string_view kRealFft = "real_fft";

// These take f64 matrices in the last two axes, and have LAPACK's conventions. An `info` is an i32
// for each matrix: 0, or the row from 1 at which the factorisation broke down.
//
// cholesky_factor(x) reads the lower triangle, and gives (lower, info).
inline constexpr std::string_view kCholeskyFactor = "cholesky_factor";
// lu_factor(x) gives (both factors in one matrix, pivots, info).
inline constexpr std::string_view kLuFactor = "lu_factor";
// row_order(pivots, rows) says which row of x each row of the factors' product is.
inline constexpr std::string_view kRowOrder = "row_order";
// solve_triangular(a, b, upper, unit) gives x, where a x = b.
inline constexpr std::string_view kSolveTriangular = "solve_triangular";
// householder_factor(x) gives (r above the reflectors, their scales).
inline constexpr std::string_view kHouseholderFactor = "householder_factor";
// thin_svd(x) gives (u, singular values, v transposed).
inline constexpr std::string_view kThinSvd = "thin_svd";
// symmetric_eigen(x) reads the lower triangle, and gives (eigenvalues, eigenvectors).
inline constexpr std::string_view kSymmetricEigen = "symmetric_eigen";
inline constexpr std::string_view kMatrixExponential = "matrix_exponential";

// call_back(operands, name, arguments, dtypes, ranks, sizes) is an op that the embedding program
// computes. `arguments` are the node's in a .pt2 file, and the last three give the results' types.
inline constexpr std::string_view kCallBack = "call_back";
// It fills the results, or throws. Until one is set, compiling a `call_back` fails.
using CallBack = void (*)(const std::string& name, const std::string& arguments,
                          const Tensors& operands, const Tensors& results);
void SetCallBack(CallBack call_back);

struct HostBuffers {
  std::byte* operator[](size_t index) const { return tensors[index]; }

  // The operands, and then the results.
  std::byte* const* tensors;
  // The calling thread's own.
  std::byte* scratch;
};

// One call's work, as items that threads may do in any order. It refers to nothing in the op.
struct HostWork {
  int64_t num_items = 1;
  // Roughly, in arithmetic operations.
  int64_t item_cost = 0;
  std::function<void(HostBuffers buffers, int64_t first_item, int64_t end_item)> run;
  int64_t scratch_bytes = 0;
};

struct HostOp {
  Schema schema;
  SymbolicTypes (*infer)(const Op&);
  // For an op with plain sizes.
  HostWork (*plan)(const Op&);
  // If set, what a target with no access to the host's code runs. Without it such a target refuses.
  Values (*decompose)(const Op&) = nullptr;
  uint32_t traits = 0;
};

const std::vector<HostOp>& HostOps();
// Null if the op is none of them.
const HostOp* FindHostOp(const Op& op);

}  // namespace frit::frontend
