"""Which names are taken for one patient's. A bar parts the patients."""

from collections import defaultdict

import pytest

from segnet.data.names import name_stems


@pytest.mark.parametrize(
    "patients",
    [
        "patient001_frame01 patient001_frame12 | patient002_frame01 | patient010_frame12",
        "patient001_frame01 patient001_frame12",
        "frame01_patient1 frame12_patient1 | frame01_patient2",
        "20200101_pt_3 20210505_pt_3 | 20200101_pt_4",
        "sub-01_ses-01_T2w sub-01_ses-02_T2w | sub-02_ses-02_T2w",
        "sub-ann_ses-pre sub-ann_ses-post | sub-bob_ses-pre",
        "site1_003_v1 site1_003_v2 | site1_004_v1 | site2_003_v1",
        "site1_patient1_a site1_patient1_b | site2_patient1_a | site2_patient2_a",
        "001_1 001_2 | 002_1 002_2 | 003_1",
        "10000_1000000 10000_1000007 | 10001_1000001",
        "BraTS-GLI-00001-000 BraTS-GLI-00001-001 | BraTS-GLI-00002-000",
        "TCGA_CS_4941_19960909_1 TCGA_CS_4941_19960909_2 | TCGA_CS_4942_19970222_1",
        "Image_01L Image_01R | Image_02L",
        "P01_ED p01_ES | P02_ED",
        "p1frame1 p1frame9 | p2frame1",
        "A0S9V9_sa_ED A0S9V9_sa_ES | A1D0Q7_sa_ED",
        "pre_001 post_001 | pre_002",
        "case7 case7_copy case7_(1) | case8 | case70",
        "smith_baseline smith_follow-up | jones_visit1 jones_visit_2",
        "ann_1 ann_2 | bob_1 bob_2 | cy_1 | di_1 | eve_1",
        "ann_2019 ann_2021 | bob_20190304 bob_2020-01-01 | cy_01 cy_02 | di_2019 | eve_2019",
        "scan1_p01 scan2_p01 | scan1_p02 scan2_p02 | scan1_p03",
        "001_p1 001_p2 | 002_p1",
        "knee_L_01 knee_R_01 | knee_L_02",
        "L067_001 L067_002 | L096_001",
        "vol1_slice001 vol1_slice002 vol1_slice003 | vol2_slice001",
        "hippocampus_001 | hippocampus_003 | hippocampus_010",
        "Case00 | Case01 | Case10",
        "pt_1 | pt_10 | pt_100",
        "site1_003 | site1_004 | site2_003 | site2_004",
        "center_A_001 | center_A_002 | center_B_001",
        "21_training | 22_training | 21_test",
        "BraTS20_Training_001 | BraTS20_Training_002 | Case01",
        "benign_(1) | benign_(2) | malignant_(1)",
        "2019_001 | 2019_002 | 2020_001",
        "2020-01-05_001 | 2020-01-05_002 | 2020-03-01_001",
        "training1_a1 | training1_a2 | validation2_a1",
        "image_frame1 | image_frame2 | image_frame3",
        "slice_001 | slice_002",
        "1.3.6.1.4.100 | 1.3.6.1.4.101",
        "a3f9c2d1 | a3b0e7f4 | 7c1d9e22",
        "ann | bob",
        "only",
    ],
)
def test_names_are_grouped_by_their_patient(patients):
    expected = {frozenset(group.split()) for group in patients.split("|")}
    names = sorted(name for group in expected for name in group)
    stems, found = name_stems(names), defaultdict(set)
    for name in names:
        found[stems.get(name, name)].add(name)
    assert set(map(frozenset, found.values())) == expected
