from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from shop.jobs import send_receipt
from shop.models import Order

OrderForm = modelform_factory(Order, fields=["email"])


@require_POST
@transaction.atomic
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    send_receipt.using(on_commit=True).enqueue(order.pk)  # Any sooner, and a worker might not find the order.
    return JsonResponse({"order": order.pk}, status=201)
