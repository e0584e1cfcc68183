from sublet.controller.templates import claim_of
from sublet_statemachine.templates import Wish

HALF = Wish.from_name("sublet-500000ppm-x2-c30-sm-sharing-urgent")


def test_a_portion_is_an_amount_for_each_size_of_gpu():
    devices = claim_of(HALF, [15001, 80000])["devices"]
    alternatives = devices["requests"][0]["firstAvailable"]
    assert [each["capacity"]["requests"] for each in alternatives] == [
        {"memory": "7500Mi", "compute": "30"},
        {"memory": "40000Mi", "compute": "30"},
    ]
    assert alternatives[1]["selectors"][1]["cel"]["expression"].endswith(".sizeMiB == 80000")
    assert devices["constraints"] == [{"distinctAttribute": "sublet/uuid"}]
    assert devices["config"][0]["opaque"]["parameters"]["urgent"] is True


def test_only_a_portion_waits_for_a_gpu_to_be_known():
    assert claim_of(HALF, []) is None
    claim = claim_of(Wish.from_name("sublet-6144mi-x1-c0-time-slicing"), [])
    assert claim["devices"]["requests"][0]["exactly"]["capacity"]["requests"]["memory"] == "6144Mi"


def test_a_template_of_another_name_is_not_ours():
    assert Wish.from_name("sublet-shared") is Wish.from_name("sublet-0mi-x1-c0-sm-sharing") is None
