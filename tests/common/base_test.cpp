#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "common/base/random.h"
#include "common/base/statistics.h"
#include "common/base/text.h"
#include "common/base/text_file.h"
#include "tests/support/unit.h"

namespace layerbench {
namespace {

using testing::HasSubstr;

double decoded(DType dtype, std::uint32_t bits) { return decode(dtype, reinterpret_cast<const std::byte*>(&bits), 0); }

TEST(DType, DecodesKnownValues) {
  EXPECT_EQ(decoded(DType::fp16, 0x3c00), 1);
  EXPECT_EQ(decoded(DType::fp16, 0xfbff), -65504);
  EXPECT_EQ(decoded(DType::fp16, 0x0001), 0x1p-24);
  EXPECT_EQ(decoded(DType::bf16, 0x4049), 3.140625);
  EXPECT_EQ(decoded(DType::fp8_e4m3, 0x7e), 448);
  EXPECT_EQ(decoded(DType::fp8_e4m3, 0x01), 0x1p-9);
}

TEST(DType, PoisonAndInfinityAreInvalid) {
  const std::vector<std::byte> poison(8, std::byte{0xff});
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::fp8_e4m3, DType::boolean, DType::int64}) {
    EXPECT_EQ(find_invalid(dtype, poison.data(), 1), 0) << name_of(dtype);
  }
  const std::vector<float> values{1, 3e38F, -INFINITY};
  EXPECT_EQ(find_invalid(DType::fp32, reinterpret_cast<const std::byte*>(values.data()), 3), 2);
}

TEST(DType, IsSizedInBitsAndNeverTakenForFp32) {
  EXPECT_EQ(bytes_of(DType::fp4_e2m1, 5), 3);
  EXPECT_EQ(bytes_of(DType::bf16, 5), 10);
  const std::array<std::byte, 8> bytes{std::byte{0xf1}};
  EXPECT_EQ(decode(DType::fp4_e2m1, bytes.data(), 0), 0.5);
  EXPECT_EQ(decode(DType::fp4_e2m1, bytes.data(), 1), -6);
  EXPECT_THROW(size_of(DType::fp4_e2m1), std::logic_error);
  EXPECT_THROW(decode(DType::int16, bytes.data(), 0), std::logic_error);
  EXPECT_THROW(find_invalid(DType::int16, bytes.data(), 1), std::logic_error);
}

TEST(DType, RoundingErrorIsHalfTheSpacing) {
  EXPECT_EQ(rounding_error(DType::bf16, 1.9), 0x1p-8);
  EXPECT_EQ(rounding_error(DType::fp16, 2), 0x1p-10);
  EXPECT_EQ(rounding_error(DType::fp16, 0), 0x1p-25);
  EXPECT_EQ(rounding_error(DType::boolean, 1), 0);
}

TEST(Random, NarrowingRoundsToNearestEven) {
  for (std::uint32_t bits = 0; bits < 0x7bff; ++bits) {
    const auto value = static_cast<float>(decoded(DType::fp16, bits));
    const auto halfway = static_cast<float>((value + decoded(DType::fp16, bits + 1)) / 2);
    ASSERT_EQ(Fp16::bits_of(-value), bits | 0x8000);
    ASSERT_EQ(Fp16::bits_of(halfway), bits + bits % 2);
    ASSERT_EQ(Fp16::value_of(bits | 0x8000), -value);
  }
  for (std::uint32_t bits = 0; bits < 0x7f; ++bits) {
    ASSERT_EQ(E4m3::value_of(bits), decoded(DType::fp8_e4m3, bits));
    ASSERT_EQ(E4m3::bits_of(E4m3::value_of(bits)), bits);
  }
  EXPECT_EQ(Bf16::bits_of(3.14159F), 0x4049);
  EXPECT_EQ(E4m3::value_of(E4m3::bits_of(1000)), 448);
  const std::map<float, double> in_fp4{{0.25F, 0}, {0.26F, 0.5}, {0.75F, 1}, {-1.4F, -1.5},
                                       {2.5F, 2},  {3.5F, 4},    {5.1F, 6},  {100, 6}};
  for (const auto& [value, rounded] : in_fp4)
    EXPECT_EQ(decoded(DType::fp4_e2m1, E2m1::bits_of(value)), rounded) << value;
}

TEST(Random, InputsFillTheirRangeAndUseEveryMantissaBit) {
  std::vector<float> values(4096);
  const RandomFill fill{values.data(), std::ssize(values), DType::fp32, {-1, 1}, 7};
  int odd = 0;
  for (Index i = 0; i < fill.count; ++i) {
    fill.write(i);
    odd += static_cast<int>(std::bit_cast<std::uint32_t>(values[i]) % 2);
  }
  EXPECT_NEAR(odd, 2048, 200);
  EXPECT_NEAR(*std::min_element(values.begin(), values.end()), -0.995, 0.005);
  EXPECT_NEAR(*std::max_element(values.begin(), values.end()), 0.995, 0.005);
}

TEST(Random, InputsAreThoseOfAFusedMultiplyAdd) {
  const auto value = [](Uniform range, Index i) {
    return std::bit_cast<float>(RandomFill{nullptr, 0, DType::fp32, range, 7}.bits_at(i));
  };
  for (Index i = 0; i < 4096; ++i) ASSERT_EQ(value({-2, 3}, i), std::fma(5.0F, value({-0.5F, 0.5F}, i), 0.5F)) << i;
}

TEST(Index, OverflowIsRefused) {
  EXPECT_EQ(product({kGiB, kGiB, 4}), kMaxCount);
  EXPECT_THROW(product({kGiB, kGiB, 5}), UsageError);
  EXPECT_THROW(product({4 * kGiB, 4 * kGiB}), UsageError);  // which wraps to 0
  EXPECT_THROW(sum({kMaxCount, kMaxCount}), UsageError);
}

TEST(Statistics, KnownValues) {
  const std::vector<double> values{9, 1, 4, 2};
  EXPECT_EQ(mean(values), 4);
  EXPECT_EQ(median(values), 3);
  EXPECT_EQ(quantile(values, 0), 1);
  EXPECT_EQ(quantile(values, 0.75), 5.25);
  EXPECT_EQ(quantile(values, 1), 9);
  EXPECT_DOUBLE_EQ(standard_deviation(values), std::sqrt(38.0 / 3));
}

TEST(Statistics, TheMediansIntervalIsTheTabledOne) {
  std::vector<double> values(100);
  std::iota(values.begin(), values.end(), 1);
  EXPECT_DOUBLE_EQ(median_uncertainty(values), (50.5 - 40) / 50.5);  // the 40th and the 61st of 100
  EXPECT_EQ(median_uncertainty(std::span(values).first(5)), INFINITY);
}

TEST(Text, NearestSpelling) {
  EXPECT_EQ(nearest("gmem", {"Copy", "Gemm", "Spin"}), "Gemm");
  EXPECT_EQ(nearest("--filter", {"--notes", "--suite", "--benchmark_filter"}), "--benchmark_filter");
}

TEST(Text, OnlyOneIsSingular) {
  EXPECT_EQ(counted(0, "case"), "0 cases");
  EXPECT_EQ(counted(1, "case"), "1 case");
  EXPECT_EQ(counted(2, "case"), "2 cases");
}

TEST(Text, UsersTextStaysText) {
  EXPECT_EQ(quote("a\nb\x1b[0m"), R"('a\nb\x1b[0m')");
  EXPECT_EQ(shell_word("--case=Gemm/m:1,2"), "--case=Gemm/m:1,2");
  EXPECT_EQ(shell_word("it's $(x)"), R"('it'\''s $(x)')");
  EXPECT_EQ(shell_word(""), "''");
}

TEST(TextFile, EveryEditorsFormReadsAlike) {
  using namespace std::string_literals;
  const TemporaryFolder folder;
  for (const std::string& saved : {"a b\n"s, "a b\r\n"s, "a b\r"s,
                                   "\xef\xbb\xbf"
                                   "a b\n"s,
                                   "a\xc2\xa0"
                                   "b\n"s,
                                   "\xff\xfe"
                                   "a\0 \0b\0\r\0\n\0"s,
                                   "\xfe\xff\0a\0 \0b\0\n"s}) {
    EXPECT_EQ(read_text_file(folder.write("file", saved), 100), "a b\n");
  }
}

TEST(TextFile, NamesWhyItCannotBeRead) {
  const TemporaryFolder folder;
  const auto cause = [](const std::string& path) { return refusal([&] { read_text_file(path, 100); }); };
  EXPECT_THAT(cause(folder.path() + "/none"), HasSubstr("No such file"));
  EXPECT_THAT(cause(folder.path()), HasSubstr("Is a directory"));
  EXPECT_THAT(cause(folder.write("binary", std::string(9, '\0'))), HasSubstr("not text"));
  EXPECT_THAT(cause(folder.write("cut",
                                 "\xff\xfe"
                                 "a")),
              HasSubstr("UTF-16"));
  EXPECT_THAT(cause(folder.write("long", std::string(101, 'a'))), HasSubstr("larger than 100 B"));
}

}  // namespace
}  // namespace layerbench
