from support import GIB, OUT_OF_MEMORY, eventually
from support.scraping import Scrape


def test_each_cause_of_a_refusal_is_told_once_with_its_remedy(daemon):
    daemon.tenant("owner", 12 * GIB).holding(11 * GIB)
    borrower = daemon.tenant("borrower", GIB, 8 * GIB).holding(2 * GIB)
    for size in (7, 4, 7, 5):
        assert borrower.plain(size * GIB) == OUT_OF_MEMORY
    capped, crowded = daemon.stderr_of("borrower").splitlines()
    assert capped.startswith("sublet: the limit refused 7168Mi") and "Raise the limit" in capped
    assert crowded.startswith("sublet: a full GPU refused 4096Mi")
    assert crowded.endswith("Raise the request")

    eventually(lambda: Scrape(daemon).value("sublet_refused_allocations_total") == 4)
    capped, crowded = (each["message"] for each in daemon.await_notices("AllocationRefused", 2))
    assert "the limit of 8Gi refused an allocation of 7Gi" in capped
    assert "a full GPU refused an allocation of 4Gi" in crowded and "request of 1Gi" in crowded
