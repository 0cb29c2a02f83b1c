// Holds Frit's declarations to NCCL's own header, where the toolkit has it.

#include "frit/backends/cuda/libraries/nccl.h"

#include <type_traits>

#include "gtest/gtest.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace frit::cuda {
namespace {

TEST(Nccl, IsDeclaredAsInItsHeader) {
#ifdef NCCL_MAJOR
  EXPECT_EQ(NCCL_MAJOR, 2);
  EXPECT_EQ(sizeof(NcclApi::UniqueId), sizeof(ncclUniqueId));
  EXPECT_EQ(NcclApi::kSum, int{ncclSum});
  for (const auto& [own, theirs] : {std::pair(NcclApi::kUint8, ncclUint8),
                                    {NcclApi::kInt32, ncclInt32},
                                    {NcclApi::kInt64, ncclInt64},
                                    {NcclApi::kFloat32, ncclFloat32},
                                    {NcclApi::kFloat64, ncclFloat64}}) {
    EXPECT_EQ(int{own}, int{theirs});
  }
  using Sum =
      ncclResult_t(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream);
  static_assert(std::is_same_v<decltype(ncclAllReduce), Sum>);
  static_assert(std::is_same_v<decltype(ncclReduceScatter), Sum>);
  static_assert(std::is_same_v<decltype(ncclBroadcast),
                               ncclResult_t(const void*, void*, size_t, ncclDataType_t, int,
                                            ncclComm_t, CUstream)>);
  static_assert(
      std::is_same_v<decltype(ncclAllGather), ncclResult_t(const void*, void*, size_t,
                                                           ncclDataType_t, ncclComm_t, CUstream)>);
  static_assert(std::is_same_v<decltype(ncclCommInitRank),
                               ncclResult_t(ncclComm_t*, int, ncclUniqueId, int)>);
#else
  GTEST_SKIP() << "the toolkit has no nccl.h";
#endif
}

}  // namespace
}  // namespace frit::cuda
