from vmjobs import Client


def test_an_order_resizes_its_vm_once(vmjobs_worker):
    with Client(vmjobs_worker.url, token=vmjobs_worker.token) as client:
        for _ in range(2):
            result = client.run(
                key="order-1234", target="lab", vm="web-1", action="update", spec={"memory": "8GiB"}
            )
    assert result["replayed"] and result["state"]["memory"] == "8GiB"
    assert vmjobs_worker.effects("web-1") == ["config"]
