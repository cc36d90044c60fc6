from django.core.mail import send_mail

from forkfetch.django import app
from shop.models import Order


@app.job(queue="mail", retries=5, timeout=30)
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    if not order.receipt_sent:  # After a crash, a job can run a second time.
        send_mail(f"Order {order.pk}", "Thank you.", "shop@example.com", [order.email])
        Order.objects.filter(pk=order.pk).update(receipt_sent=True)
