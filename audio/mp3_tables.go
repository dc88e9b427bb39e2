package audio

// These are the tables of layer III, from ISO/IEC 11172-3 and 13818-3. Those for 8 to 12 kHz are of MPEG 2.5, which
// extends them.

// mp3BandWidths has the lines in each scale factor band of a long block, and of one window of a short block.
func mp3BandWidths(rate int) (long, short []int) {
	switch rate {
	case 48000:
		return []int{4, 4, 4, 4, 4, 4, 6, 6, 6, 8, 10, 12, 16, 18, 22, 28, 34, 40, 46, 54, 54, 192},
			[]int{4, 4, 4, 4, 6, 6, 10, 12, 14, 16, 20, 26, 66}
	case 44100:
		return []int{4, 4, 4, 4, 4, 4, 6, 6, 8, 8, 10, 12, 16, 20, 24, 28, 34, 42, 50, 54, 76, 158},
			[]int{4, 4, 4, 4, 6, 8, 10, 12, 14, 18, 22, 30, 56}
	case 32000:
		return []int{4, 4, 4, 4, 4, 4, 6, 6, 8, 10, 12, 16, 20, 24, 30, 38, 46, 56, 68, 84, 102, 26},
			[]int{4, 4, 4, 4, 6, 8, 12, 16, 20, 26, 34, 42, 12}
	case 24000:
		return []int{6, 6, 6, 6, 6, 6, 8, 10, 12, 14, 16, 18, 22, 26, 32, 38, 46, 54, 62, 70, 76, 36},
			[]int{4, 4, 4, 6, 8, 10, 12, 14, 18, 24, 32, 44, 12}
	case 22050:
		return []int{6, 6, 6, 6, 6, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 38, 46, 52, 60, 68, 58, 54},
			[]int{4, 4, 4, 6, 6, 8, 10, 14, 18, 26, 32, 42, 18}
	case 8000:
		return []int{12, 12, 12, 12, 12, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 76, 90, 2, 2, 2, 2, 2},
			[]int{8, 8, 8, 12, 16, 20, 24, 28, 36, 2, 2, 2, 26}
	}
	return []int{6, 6, 6, 6, 6, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 38, 46, 52, 60, 68, 58, 54},
		[]int{4, 4, 4, 6, 8, 10, 12, 14, 18, 24, 30, 40, 18}
}

// mp3Preemphasis is what a granule may add to the scale factors of its long bands.
var mp3Preemphasis = [22]int{11: 1, 1, 1, 1, 2, 2, 3, 3, 3, 2}

// mpeg1FactorBits has the size of each scale factor in the lower bands, and in the upper ones.
var mpeg1FactorBits = [16][2]uint{
	{0, 0}, {0, 1}, {0, 2}, {0, 3}, {3, 0}, {1, 1}, {1, 2}, {1, 3},
	{2, 1}, {2, 2}, {2, 3}, {3, 1}, {3, 2}, {3, 3}, {4, 2}, {4, 3},
}

// mp3FactorGroups has the number of scale factors in each of four groups, for long, short and mixed bands.
type mp3FactorGroups [3][4]int

var mpeg1FactorGroups = mp3FactorGroups{{6, 5, 5, 5}, {9, 9, 6, 12}, {8, 9, 6, 12}}

// mpeg2FactorSchemes has three ranges of a granule's code for its scale factors, and then three for a channel of
// intensity positions. Less its range's first, the code has a digit for each group: the bits in each of its factors.
var mpeg2FactorSchemes = [2][3]struct {
	first   uint
	radixes [4]uint
	groups  mp3FactorGroups
}{{
	{0, [4]uint{5, 5, 4, 4}, mp3FactorGroups{{6, 5, 5, 5}, {9, 9, 9, 9}, {6, 9, 9, 9}}},
	{400, [4]uint{5, 5, 4, 1}, mp3FactorGroups{{6, 5, 7, 3}, {9, 9, 12, 6}, {6, 9, 12, 6}}},
	{500, [4]uint{4, 3, 1, 1}, mp3FactorGroups{{11, 10}, {18, 18}, {15, 18}}},
}, {
	{0, [4]uint{5, 6, 6, 1}, mp3FactorGroups{{7, 7, 7}, {12, 12, 12}, {6, 15, 12}}},
	{180, [4]uint{4, 4, 4, 1}, mp3FactorGroups{{6, 6, 6, 3}, {12, 9, 9, 6}, {6, 12, 9, 6}}},
	{244, [4]uint{4, 3, 1, 1}, mp3FactorGroups{{8, 8, 5}, {15, 12, 9}, {6, 18, 9}}},
}}

// mp3AliasTangents are those of the angles by which the lines at each side of a subband's edge are turned.
var mp3AliasTangents = [8]float64{-0.6, -0.535, -0.33, -0.185, -0.095, -0.041, -0.0142, -0.0037}

// mp3EscapeBits has, for each Huffman table, the bits that follow a value of 15 and are added to it.
var mp3EscapeBits = [32]uint{16: 1, 2, 3, 4, 6, 8, 10, 13, 4, 5, 6, 7, 8, 9, 11, 13}

// mp3Codes has each Huffman table's codes in rising order, so their lengths are enough to tell their bits. Each is
// three digits in base 20: its length, and two values. In the last two tables, the second holds four values of a bit.
// Tables 17 to 23 have the codes of 16, and 25 to 31 those of 24.
var mp3Codes = [34]string{
	1: `311 301 210 100`,
	2: `622 602 512 521 520 311 301 310 100`,
	3: `622 602 512 521 520 310 211 201 200`,
	5: `833 823 732 631 713 703 730 722 612 621 602 620 311 301 310 100`,
	6: `733 703 623 632 630 513 531 522 502 412 421 420 301 211 310 300`,
	7: `a55 a45 a54 a53 935 944 925 952 815 851 905 934 850 943 933 824 842 714 741 740 804 823 832 803 713 731
		730 722 612 521 602 620 411 301 310 100`,
	8: `b55 b54 a45 953 a35 a44 925 952 905 815 851 934 943 950 933 824 842 814 741 804 840 823 832 813 831 803
		830 622 602 620 412 421 211 301 310 200`,
	9: `955 945 835 853 954 905 844 825 852 815 751 734 743 850 804 724 742 733 740 614 641 623 632 513 531 603
		630 522 502 412 421 420 311 301 310 300`,
	10: `b77 b67 b76 b57 b75 b66 a47 a74 a56 a65 a37 a73 a46 b55 b54 a63 927 972 a64 a07 970 962 a45 a35 906 a53
		a44 817 871 936 926 a25 a52 915 951 a34 a43 816 861 860 905 950 924 942 933 904 814 841 840 823 832 803
		713 731 730 722 612 621 602 620 411 301 310 100`,
	11: `a77 a67 a76 a75 a66 a47 a74 b57 b55 a56 a65 937 973 946 a45 a54 a35 a53 827 872 964 907 771 817 870 836
		863 860 944 925 952 905 815 762 826 806 716 761 851 834 850 943 933 824 842 814 841 804 840 723 732 613
		631 703 730 622 521 412 502 520 311 301 310 200`,
	12: `a77 a67 976 957 975 966 947 974 965 856 837 973 955 827 872 846 864 817 871 907 970 836 863 845 854 844
		906 905 726 762 761 816 860 835 853 825 852 715 751 734 743 850 804 724 742 714 633 641 623 632 740 703
		630 513 531 522 412 421 502 520 400 311 301 310`,
	13: `jfe jfc ifd hed gff gef gdf gee gcf gde gbf gfb gce gdc haf he9 fec fdd gfa gcd fbe feb f9f ff9 fea fbd
		fdb f8f ff8 fcc gae g9e f8e g7f g7e ef7 eda fad fbc fcb ff6 e6f ee8 e5f e9d ed9 ef5 ee7 eac ebb e4f ef4
		fca fe6 ef3 d3f e8d ed8 d2f df2 e6e e9c d0f ec9 e5e dab e7d ed7 d4e ec8 ed6 d3e db9 e9b eaa c1f cf1 cf0
		dba de5 de4 d8c d6d de3 ce2 d2e d0e c1e ce1 de0 d5d dd5 d7c dc7 d4d d8b db8 dd4 d9a da9 d6c cc6 c3d dd3
		d7b c2d cd2 c1d cb7 d5c dc5 d99 d7a cc3 da7 d97 c4b bd1 c0d cd0 c8a ca8 c4c cc4 c6b cb6 b3c b2c bc2 b5b
		cb5 c89 b1c bc1 c98 c0c bc0 cb4 c6a ca6 c79 b3b bb3 c88 c5a b2b ca5 c69 ba4 c78 c87 b94 c77 c76 ab2 a1b
		ab1 b0b bb0 b96 b4a b3a ba3 b59 b95 a2a aa2 a1a aa1 b0a b68 aa0 b86 b49 a93 b39 b58 b85 b67 a29 a92 b57
		b75 a38 a83 b66 b47 b74 b56 b65 b73 919 991 a09 a90 a48 a84 a72 b46 b64 928 982 918 a37 a27 917 971 a55
		a07 a70 a36 a63 a45 a54 a26 a62 a35 881 908 980 916 961 906 960 a53 a44 925 952 905 815 851 934 943 950
		924 942 933 814 741 804 840 823 832 713 731 703 730 722 612 621 602 620 411 401 310 100`,
	15: `dff def dfe ddf cee dfd dcf dfc dde ded dbf cfb dce dec cdd caf cfa cbe ceb ccd cdc c9f cf9 cea cbd cdb
		c8f cf8 ccc c9e ce9 c7f cf7 cad cda cbc c6f dae d0f bcb bf6 c8e ce8 c5f c9d bf5 b7e be7 bac bca bbb cd9
		c8d b4f bf4 b3f bf3 bd8 be6 b2f bf2 c6e cf0 b1f bf1 b9c bc9 b5e bab bba be5 b7d bd7 b4e be4 b8c bc8 b3e
		b6d bd6 be3 b9b bb9 b2e baa be2 b1e be1 c0e ce0 b5d bd5 b7c bc7 b4d b8b ad4 bb8 b9a ba9 b6c bc6 b3d ad3
		ad2 b2d b0d a1d a7b ab7 ad1 b5c bd0 ac5 a8a aa8 a4c ac4 a6b ab6 b99 b0c a3c ac3 a7a aa7 aa6 bc0 b0b 9c2
		a2c a5b ab5 a1c a89 a98 ac1 a4b ab4 a6a a3b a79 9b3 a97 a88 a2b a5a 9b2 aa5 a1b 9b1 ab0 a69 a96 a4a aa4
		a78 a87 a3a 9a3 959 995 92a 9a2 91a 9a1 a0a aa0 968 986 949 994 939 993 a77 a09 958 985 929 967 976 992
		891 919 990 948 984 957 975 938 983 966 947 828 882 818 881 974 908 980 956 965 937 973 946 827 872 864
		817 855 871 907 970 836 863 845 854 826 862 816 906 960 835 761 853 844 725 752 715 751 805 850 734 743
		724 742 733 641 714 704 623 632 740 703 613 631 630 522 512 521 502 520 311 401 410 300`,
	16: `bef bfe bdf bfd bcf bfc bbf bfb aaf bfa b9f bf9 bf8 a8f a7f af7 a6f af6 8ff a5f af5 94f 9f4 9f3 9f0 a3f
		gce hec hdd fde fe9 gea gd9 eee fed feb ebe ecd fdc fdb eae ecc fad fda f7e fac eca fc9 f7d e5e dbd 8f2
		92f 90f 81f 8f1 d9e ebc ecb e8e ee8 e9d ee7 ebb e8d ed8 e6e de6 d9c eab eba ee5 ed7 d4e ee4 e8c dc8 d3e
		d6d ed6 e9b eb9 eaa de1 dd4 eb8 ea9 d7b eb7 ed0 ce3 d0e de0 d5d dd5 d7c dc7 d4d d8b d9a d6c dc6 d3d d5c
		dc5 c0d d8a da8 d99 d4c db6 d7a c3c d5b d89 c1c cc0 d98 d79 be2 c2e c1e cd3 c2d cd2 cd1 c3b d97 d88 b1d
		cc4 c6b cc3 ca7 b2c cc2 cb5 cc1 c0c c4b cb4 c6a ca6 bb3 c5a ca5 b2b bb2 b1b bb1 c0b cb0 c69 c96 c4a ca4
		c78 c87 ba3 c3a c59 b2a c95 c68 ba1 c86 c77 b94 c49 c57 b67 aa2 a1a b0a ba0 b39 b93 b58 b85 a29 a92 b76
		b09 a19 a91 b90 b48 b84 b75 b38 b83 b66 b28 a82 b47 b74 a18 a81 a80 b08 b56 a37 a73 b65 b46 a27 a72 b64
		b55 a07 917 971 a70 a36 a63 a45 a54 a26 962 916 961 a06 a60 953 a35 a44 925 952 851 915 905 934 943 950
		924 942 933 814 841 904 940 823 832 713 731 803 830 722 612 621 602 620 411 401 310 100`,
	24: `8ef 8fe 8df 8fd 8cf 8fc 8bf 8fb 7fa 8af 89f 7f9 7f8 88f 87f 7f7 76f 7f6 75f 7f5 74f 7f4 73f 7f3 72f 7f2
		7f1 81f 8f0 90f bee bde bed bce bec bdd bbe beb bcd bdc bae bea bbd bdb bcc b9e be9 bad bda bbc bcb b8e
		be8 b9d bd9 b7e be7 bac 4ff bca bbb b8d bd8 c0e ce0 b0d ae6 b6e b9c ac9 a5e aba ae5 bab b7d ad7 ae4 a8c
		ac8 b4e b2e a3e a6d ad6 ae3 a9b ab9 aaa ae2 a1e ae1 a5d ad5 a7c ac7 a4d a8b ab8 ad4 a9a aa9 a6c ac6 a3d
		ad3 a2d ad2 a1d a7b ab7 ad1 a5c ac5 a8a aa8 a99 a4c ac4 a6b ab6 bd0 b0c a3c ac3 a7a aa7 a2c ac2 a5b ab5
		a1c a89 a98 ac1 a4b bc0 b0b a3b bb0 b0a a1a 9b4 a6a aa6 a79 a97 ba0 b09 a90 9b3 988 a2b a5a 9b2 aa5 a1b
		ab1 a69 996 9a4 a4a a78 987 93a 9a3 959 995 92a 9a2 9a1 968 986 977 949 994 939 993 958 985 929 967 976
		992 919 991 948 984 957 975 938 983 966 928 982 918 947 974 981 a08 a80 956 965 917 a07 a70 873 937 927
		872 846 864 855 871 836 863 845 854 826 862 816 861 906 960 835 853 844 825 852 815 905 950 751 834 843
		724 742 733 714 741 804 840 723 732 613 631 703 730 622 512 521 602 620 411 401 410 400`,
	32: `60b 60f 60d 60e 607 605 509 506 503 50a 50c 402 401 404 408 100`,
	33: `40f 40e 40d 40c 40b 40a 409 408 407 406 405 404 403 402 401 400`,
}

// mp3Lowpass is the filter that each subband's is a shifted copy of, up to its middle, in units of 2^-16.
var mp3Lowpass = [257]int32{
	0, -1, -1, -1, -1, -1, -1, -2, -2, -2, -2, -3, -3, -4, -4, -5, -5, -6, -7, -7, -8, -9, -10, -11, -13, -14, -16,
	-17, -19, -21, -24, -26, -29, -31, -35, -38, -41, -45, -49, -53, -58, -63, -68, -73, -79, -85, -91, -97, -104,
	-111, -117, -125, -132, -139, -147, -154, -161, -169, -176, -183, -190, -196, -202, -208, -213, -218, -222, -225,
	-227, -228, -228, -227, -224, -221, -215, -208, -200, -189, -177, -163, -146, -127, -106, -83, -57, -29, 2, 36,
	72, 111, 153, 197, 244, 294, 347, 401, 459, 519, 581, 645, 711, 779, 848, 919, 991, 1064, 1137, 1210, 1283, 1356,
	1428, 1498, 1567, 1634, 1698, 1759, 1817, 1870, 1919, 1962, 2001, 2032, 2057, 2075, 2085, 2087, 2080, 2063, 2037,
	2000, 1952, 1893, 1822, 1739, 1644, 1535, 1414, 1280, 1131, 970, 794, 605, 402, 185, -45, -288, -545, -814, -1095,
	-1388, -1692, -2006, -2330, -2663, -3004, -3351, -3705, -4063, -4425, -4788, -5153, -5517, -5879, -6237, -6589,
	-6935, -7271, -7597, -7910, -8209, -8491, -8755, -8998, -9219, -9416, -9585, -9727, -9838, -9916, -9959, -9966,
	-9935, -9863, -9750, -9592, -9389, -9139, -8840, -8492, -8092, -7640, -7134, -6574, -5959, -5288, -4561, -3776,
	-2935, -2037, -1082, -70, 998, 2122, 3300, 4533, 5818, 7154, 8540, 9975, 11455, 12980, 14548, 16155, 17799, 19478,
	21189, 22929, 24694, 26482, 28289, 30112, 31947, 33791, 35640, 37489, 39336, 41176, 43006, 44821, 46617, 48390,
	50137, 51853, 53534, 55178, 56778, 58333, 59838, 61289, 62684, 64019, 65290, 66494, 67629, 68692, 69679, 70590,
	71420, 72169, 72835, 73415, 73908, 74313, 74630, 74856, 74992, 75038,
}
